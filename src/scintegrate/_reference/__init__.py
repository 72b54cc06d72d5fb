"""Labelling cells from an annotated reference, on arrays."""
