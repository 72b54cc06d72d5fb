"""Stored results as objects and tables."""
