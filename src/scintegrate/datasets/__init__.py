"""Example data."""

from ._batches import simulate_batches, simulate_trajectory

__all__ = ["simulate_batches", "simulate_trajectory"]
