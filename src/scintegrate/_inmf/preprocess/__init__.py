"""Choosing and scaling genes, from their moments."""
