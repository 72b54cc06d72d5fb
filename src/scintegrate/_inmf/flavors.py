"""The two flavors of iNMF, which share one solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flavor:
    """How counts are normalised, and the defaults that go with that."""

    target_sum: float
    log: bool
    n_comps: int
    gene_selection: str


ANCHORED, LIGER2 = "anchored", "liger2"
FLAVORS = {
    ANCHORED: Flavor(target_sum=1e4, log=True, n_comps=30, gene_selection="seurat"),
    LIGER2: Flavor(target_sum=1, log=False, n_comps=20, gene_selection="dispersion"),
}
