"""Example data."""

from ._batches import simulate_batches, simulate_trajectory
from ._modalities import simulate_modalities

__all__ = ["simulate_batches", "simulate_modalities", "simulate_trajectory"]
