"""Example data."""

from ._batches import simulate_batches, simulate_conditions, simulate_trajectory
from ._counts import simulate_counts
from ._modalities import simulate_modalities
from ._real import kang_ifnb, snare_celllines

__all__ = [
    "kang_ifnb",
    "simulate_batches",
    "simulate_conditions",
    "simulate_counts",
    "simulate_modalities",
    "simulate_trajectory",
    "snare_celllines",
]
