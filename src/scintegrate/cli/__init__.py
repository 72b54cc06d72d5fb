"""The scintegrate command."""
