"""Simulated counts of genes, antibodies and peaks, whose names link them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from numpy.typing import ArrayLike
from scipy import sparse

from .._annotated.checks import Seed, check_choice, check_count, check_fits
from .._annotated.modalities import as_mudata

_PANEL = {
    "CD3": "CD3E", "CD4": "CD4", "CD8a": "CD8A", "CD14": "CD14", "CD16": "FCGR3A", "CD19": "CD19", "CD20": "MS4A1",
    "CD25": "IL2RA", "CD27": "CD27", "CD56": "NCAM1", "CD62L": "SELL", "CD11b": "ITGAM", "CD11c": "ITGAX",
    "CD127": "IL7R", "CD161": "KLRB1", "CD197": "CCR7", "CD38": "CD38", "CD69": "CD69", "PD-1": "PDCD1",
    "HLA-DR": "HLA-DRA",
}  # fmt: skip
_GENES, _SPACING, _STATE_AXES, _BAND = 200, 200_000, 8, 20_000
_PEAK_OFFSETS = np.array([-1_000, 5_000, 30_000, 60_000])


def simulate_counts(
    n_cells: int = 1000,
    modalities: Sequence[str] = ("rna", "protein"),
    *,
    composition: ArrayLike = (8, 6, 4, 3, 2),
    rng: Seed = 0,
) -> MuData:
    """Simulate raw counts of different cells in each modality, from one set of cell types.

    There are 200 genes, with their places in `var`. Twenty have an antibody. Each has four peaks: at its promoter, in
    its body, and two further off, of which the last is unrelated to it. The names are real, and the biology is not.

    Parameters
    ----------
    n_cells
        In each modality.
    modalities
        Any of `"rna"`, `"protein"` and `"atac"`.
    composition
        Each type's share, as one row for all modalities or one row for each. A share may be 0.
    rng
        A seed or a generator.

    Returns
    -------
    In each modality: the counts in `X`, and `obs["cell_type"]`. The peaks' `var["gene"]` is the gene that they follow.

    Examples
    --------
    >>> si.datasets.simulate_counts(300, ("rna", "atac"))["atac"].shape
    (300, 800)
    """
    check_count("n_cells", n_cells)
    check_fits(4000.0 * n_cells * len(modalities), "The modalities", "Lower n_cells.")
    shares, generator = np.asarray(composition, float), np.random.default_rng(rng)
    if shares.shape[:-1] not in ((), (len(modalities),)) or not (shares >= 0).all() or not shares.sum(axis=-1).all():
        raise ValueError("composition must be one row of non-negative shares, or one for each modality.")
    centres = generator.normal(size=(shares.shape[-1], _STATE_AXES))
    programs = generator.normal(size=(_STATE_AXES, _GENES)) / np.sqrt(_STATE_AXES)
    made = {}
    for name, own in zip(modalities, np.broadcast_to(shares, (len(modalities), shares.shape[-1])), strict=True):
        check_choice("Each of modalities", name, ("rna", "protein", "atac"))
        var, effects, level = _features(name, programs, generator)
        types, base = generator.choice(len(own), n_cells, p=own / own.sum()), generator.normal(level, 0.5, len(var))
        bands = []
        for band in np.split(types, range(_BAND, n_cells, _BAND)):
            state = centres[band] + 0.3 * generator.normal(size=(len(band), _STATE_AXES))
            rates = np.exp(state @ effects + base + generator.normal(0, 0.3, (len(band), 1)))
            bands.append(sparse.csr_matrix(generator.poisson(rates), dtype=np.float32))
        labels = pd.Categorical.from_codes(types, [f"type_{code}" for code in range(len(own))])
        obs = pd.DataFrame({"cell_type": labels}, [f"{name}_cell_{cell}" for cell in range(n_cells)])
        made[name] = AnnData(sparse.vstack(bands, "csr"), obs=obs, var=var)
    return as_mudata(made)


def _features(name: str, programs: np.ndarray, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, float]:
    """Return `var`, the effects of the cell state on the features' log rates, and the typical log rate."""
    genes = np.array([*_PANEL.values(), *(f"GENE{i}" for i in range(len(_PANEL), _GENES))])
    starts = _SPACING * np.arange(1, _GENES + 1)
    if name == "rna":
        return (
            pd.DataFrame({"chrom": "chr1", "start": starts, "end": starts + 10_000, "strand": "+"}, genes),
            programs,
            0.5,
        )
    if name == "protein":
        names = [f"{antibody}_TotalSeqB" for antibody in (*_PANEL, "IgG1_control")]
        followed, level = np.append(np.arange(len(_PANEL)), -1), 3.0
    else:
        names = [f"chr1:{start}-{start + 500}" for start in (starts[:, None] + _PEAK_OFFSETS).ravel()]
        followed, level = np.where(np.arange(4) < 3, np.arange(_GENES)[:, None], -1).ravel(), -2.0
    effects = programs[:, followed] * (followed >= 0) + 0.1 * rng.normal(size=(_STATE_AXES, len(names)))
    return pd.DataFrame({"gene": np.append(genes, "")[followed]}, names), effects, level
