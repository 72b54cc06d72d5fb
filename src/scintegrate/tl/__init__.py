"""Tools that integrate experiments."""
