"""The scintegrate command. The numerical stack is imported only once a subcommand runs."""

import argparse
import logging
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from . import _annotate, _demo, _integrate, _match, _reference

_SUBCOMMANDS = [_demo, _integrate, _match, _reference, _annotate]


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command and its subcommands."""
    parser = argparse.ArgumentParser(prog="scintegrate", description="Integrate single-cell experiments.")
    parser.add_argument("--version", action="version", version=f"scintegrate {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in _SUBCOMMANDS:
        module.add_parser(subparsers).set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    logger, handler = logging.getLogger("scintegrate"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            for notice in (FutureWarning, DeprecationWarning, PendingDeprecationWarning):  # meant for programmers
                warnings.simplefilter("ignore", notice)
            options.run(options)
    except (KeyError, MemoryError, OSError, RuntimeError, TypeError, ValueError, ImportError) as error:
        print(f"error: {error.args[0] if isinstance(error, KeyError) else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Nothing was written.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
