"""Run the command as `python -m scintegrate`."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
