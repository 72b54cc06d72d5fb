"""Simulated batches of counts, with known truth."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from .._annotated.checks import Seed, check_count, check_fits

_CELLS_AT_ONCE = 2000


def simulate_batches(
    n_cells: int | ArrayLike = 3000,
    *,
    n_genes: int = 1000,
    n_batches: int = 3,
    n_types: int = 6,
    composition: ArrayLike | None = None,
    batch_effect: float = 0.5,
    depth: float = 1500,
    rng: Seed = 0,
) -> AnnData:
    """Simulate counts of distinct cell types in batches that each distort the genes.

    Every type has a gene program: a common baseline, with a twentieth of the genes raised as markers. A cell mostly
    uses its type's program, and a little of the others.

    Parameters
    ----------
    n_cells
        The number of cells in all, or one number for each batch.
    n_genes, n_batches, n_types
        The sizes. `composition`, and `n_cells` as a list, set their own.
    composition
        Batches x types: each type's share of a batch. By default every batch has the same, uneven mixture.
    batch_effect
        The standard deviation of the logarithm of a gene's factor in a batch.
    depth
        The median of a cell's total count.
    rng
        A seed or a generator.

    Returns
    -------
    Counts, with `obs["batch"]` and `obs["cell_type"]`, and the truth in `varm["true_programs"]`,
    `obsm["true_usage"]` and `varm["true_batch_effects"]`.

    Examples
    --------
    >>> si.datasets.simulate_batches([200, 100], composition=[[1, 1, 0], [1, 1, 1]]).shape
    (300, 1000)
    """
    rng = np.random.default_rng(rng)
    shares = None if composition is None else np.atleast_2d(np.asarray(composition, float))
    sizes = _batch_sizes(n_cells, n_batches if shares is None else len(shares), n_genes)
    if shares is None:
        check_count("n_types", n_types)
        shares = np.tile(np.linspace(3, 1, n_types), (len(sizes), 1))
    if len(shares) != len(sizes) or (shares < 0).any() or not shares.sum(axis=1).all():
        raise ValueError(f"composition needs a row of non-negative shares for each of the {len(sizes)} batches.")
    n_types = shares.shape[1]
    # Evenly spaced draws give each type its share exactly, however small.
    edges = np.cumsum(shares / shares.sum(axis=1, keepdims=True), axis=1)
    types = np.concatenate(
        [
            rng.permutation(own.searchsorted((np.arange(size) + 0.5) / size))
            for own, size in zip(edges, sizes, strict=True)
        ]
    )
    adata = _draw_counts(_usage_of_types(types, n_types, rng), sizes, n_genes, batch_effect, depth, rng)
    adata.obs["cell_type"] = pd.Categorical.from_codes(types, [f"type{i}" for i in range(n_types)])
    return adata


def simulate_conditions(
    n_cells: int = 4000, *, n_genes: int = 1000, n_donors: int = 4, batch_effect: float = 0.2, rng: Seed = 0
) -> AnnData:
    """Simulate a control and a treated sample of each donor. Of four cell types, only `"type0"` responds.

    Parameters
    ----------
    n_cells, n_genes, batch_effect, rng
        As in :func:`simulate_batches`. Each sample has a batch effect of its own.
    n_donors
        Half of the number of samples.

    Returns
    -------
    As :func:`simulate_batches`, with `obs["sample"]`, `"donor"` and `"condition"` in place of `"batch"`. The response
    is the last of the true programs.

    Examples
    --------
    >>> list(si.datasets.simulate_conditions(400).obs["condition"].cat.categories)
    ['control', 'treated']
    """
    check_count("n_donors", n_donors)
    rng, sizes = np.random.default_rng(rng), _batch_sizes(n_cells, 2 * n_donors, n_genes)
    donors, treated = np.divmod(np.repeat(np.arange(len(sizes)), sizes), 2)
    types = rng.integers(4, size=n_cells)
    response = (treated * (types == 0) * rng.uniform(0.2, 0.5, n_cells))[:, None]
    usage = np.hstack([_usage_of_types(types, 4, rng) * (1 - response), response])
    adata = _draw_counts(usage, sizes, n_genes, batch_effect, 1500, rng)
    adata.obs["sample"] = adata.obs.pop("batch").cat.rename_categories([f"sample{i}" for i in range(len(sizes))])
    adata.obs["donor"] = pd.Categorical.from_codes(donors, [f"donor{i}" for i in range(n_donors)])
    adata.obs["condition"] = pd.Categorical.from_codes(treated, ["control", "treated"])
    adata.obs["cell_type"] = pd.Categorical.from_codes(types, [f"type{i}" for i in range(4)])
    return adata


def simulate_trajectory(
    n_cells: int | ArrayLike = 3000,
    *,
    n_genes: int = 1000,
    n_batches: int = 3,
    unevenness: float = 3.0,
    batch_effect: float = 0.5,
    depth: float = 1500,
    rng: Seed = 0,
) -> AnnData:
    """Simulate a stem that splits in two, of which each batch favours its own stretch.

    Parameters
    ----------
    n_cells, n_genes, n_batches, batch_effect, depth, rng
        As in :func:`simulate_batches`.
    unevenness
        How strongly the first batch favours early cells, and the last late ones. At 0 all batches are alike.

    Returns
    -------
    As :func:`simulate_batches`, with `obs["pseudotime"]` from 0 to 1 and `obs["branch"]`. `obs["cell_type"]` cuts
    each branch into an early and a late stage.

    Examples
    --------
    >>> list(si.datasets.simulate_trajectory(300).obs["branch"].cat.categories)
    ['stem', 'left', 'right']
    """
    rng = np.random.default_rng(rng)
    sizes = _batch_sizes(n_cells, n_batches, n_genes)
    lateness = np.repeat(np.linspace(0, 1, len(sizes)), sizes)
    time = rng.beta(1 + unevenness * lateness, 1 + unevenness * (1 - lateness))
    side = rng.integers(2, size=len(time))
    # Expression is interpolated between seven programs: three along the stem, and two more along each branch.
    step = np.minimum(4 * time, 4 - 1e-9).astype(int)
    paths = np.array([[0, 1, 2, 3, 4], [0, 1, 2, 5, 6]])
    usage, cells = np.zeros((len(time), 7)), np.arange(len(time))
    usage[cells, paths[side, step]], usage[cells, paths[side, step + 1]] = step + 1 - 4 * time, 4 * time - step
    adata = _draw_counts(usage, sizes, n_genes, batch_effect, depth, rng)
    branch, names = np.where(step < 2, 0, 1 + side), ["stem", "left", "right"]
    stages = [f"{name} {stage}" for name in names for stage in ("early", "late")]
    adata.obs["pseudotime"] = time
    adata.obs["branch"] = pd.Categorical.from_codes(branch, names)
    adata.obs["cell_type"] = pd.Categorical.from_codes(2 * branch + step % 2, stages)
    return adata


def _usage_of_types(types: NDArray, n_types: int, rng: np.random.Generator) -> NDArray[np.float64]:
    usage = rng.dirichlet(np.full(n_types, 0.3), len(types)) * rng.uniform(0, 0.2, (len(types), 1))
    usage[np.arange(len(types)), types] += 1 - usage.sum(axis=1)
    return usage


def _batch_sizes(n_cells: int | ArrayLike, n_batches: int, n_genes: int) -> NDArray[np.int64]:
    check_count("n_batches", n_batches)
    check_count("n_genes", n_genes)
    sizes = np.asarray(n_cells)
    for size in sizes.ravel():
        check_count("n_cells", size, 1 if sizes.ndim else n_batches)
    check_fits(8.0 * sizes.sum() * n_genes, "The counts", "Lower n_cells or n_genes.")
    return sizes if sizes.ndim else np.diff(np.arange(n_batches + 1) * sizes // n_batches)


def _draw_counts(
    usage: NDArray, sizes: NDArray, n_genes: int, batch_effect: float, depth: float, rng: np.random.Generator
) -> AnnData:
    n_cells, n_programs = usage.shape
    programs = np.tile(rng.lognormal(0, 1, (n_genes, 1)), n_programs)
    for program in programs.T:
        markers = rng.choice(n_genes, max(1, n_genes // 20), replace=False)
        program[markers] *= rng.uniform(4, 12, len(markers))
    programs /= programs.sum(axis=0)
    effects = rng.lognormal(0, batch_effect, (n_genes, len(sizes)))
    batches = np.repeat(np.arange(len(sizes)), sizes)
    totals = depth * rng.lognormal(0, 0.3, (n_cells, 1))

    blocks = []
    for start in range(0, n_cells, _CELLS_AT_ONCE):
        cells = slice(start, start + _CELLS_AT_ONCE)
        rates = usage[cells] @ programs.T * effects.T[batches[cells]]
        blocks.append(sp.csr_matrix(rng.poisson(rates * totals[cells] / rates.sum(axis=1, keepdims=True)), dtype="f4"))
    batch = pd.Categorical.from_codes(batches, [f"batch{i}" for i in range(len(sizes))])
    return AnnData(
        sp.vstack(blocks, format="csr"),
        pd.DataFrame({"batch": batch}, index=[f"cell{i}" for i in range(n_cells)]),
        pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)]),
        obsm={"true_usage": usage.astype(np.float32)},
        varm={"true_programs": programs, "true_batch_effects": effects},
    )
