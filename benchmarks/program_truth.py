"""Inputs whose gene programs are known: simulated, or planted in real counts by thinning."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

TYPE_SHARES = np.array([25, 20, 15, 12, 10, 8, 6, 3, 1]) / 100
ACTIVITIES = [(0.3, 4), (0.1, 6), (0.03, 9)]  # the share of cells that use one, in this many types


def simulate(seed, batch_effect, n_cells=3000, n_genes=4000, n_batches=4):
    """Mix identity and activity programs, with 5% doublets. A batch scales each gene, and less so in each type."""
    rng, n_types = np.random.default_rng(seed), len(TYPE_SHARES)
    n_programs = n_types + len(ACTIVITIES)
    raised = rng.random((n_programs, n_genes)) < 0.03
    profiles = rng.lognormal(0, 1.4, n_genes) * np.where(raised, np.exp(abs(rng.normal(1.5, 0.6, raised.shape))), 1)
    profiles /= profiles.sum(axis=1, keepdims=True)
    batches = rng.integers(n_batches, size=n_cells)
    mixtures = rng.dirichlet(TYPE_SHARES * 60 + 1, n_batches) if batch_effect else [TYPE_SHARES] * n_batches
    types = np.array([rng.choice(n_types, p=mixtures[batch]) for batch in batches])
    usage = np.eye(n_programs)[types]
    for place, (share, n_users) in enumerate(ACTIVITIES, n_types):
        active = np.isin(types, rng.permutation(n_types)[:n_users]) & (rng.random(n_cells) < share)
        level = active * rng.uniform(0.2, 0.7, n_cells)
        usage *= 1 - level[:, None]
        usage[:, place] = level
    for cell in np.flatnonzero(rng.random(n_cells) < 0.05):
        usage[cell] = (usage[cell] + usage[rng.choice(np.flatnonzero(batches == batches[cell]))]) / 2
    rates = np.empty((n_cells, n_genes))
    for batch in range(n_batches):
        effects = rng.normal(size=n_genes) + 0.5 * rng.normal(size=profiles.shape)
        rates[batches == batch] = usage[batches == batch] @ (profiles * np.exp(batch_effect * effects))
    depths = rng.lognormal(7.6, 0.4, n_cells) * np.exp(batch_effect * rng.normal(size=n_batches))[batches]
    rates *= (depths / rates.sum(axis=1))[:, None] * rng.gamma(10, 0.1, rates.shape)
    obs = pd.DataFrame({"batch": batches, "cell_type": types}, [f"cell{i}" for i in range(n_cells)])
    counts = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
    adata = ad.AnnData(
        counts, obs.astype(str).astype("category"), pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    )
    adata.obsm["true_usage"] = usage
    # In standard deviations of each gene, since raw profiles all correlate through the genes' levels.
    deviation = (counts.toarray() / np.asarray(counts.sum(axis=1))).std(axis=0)
    adata.varm["true_loadings"] = ((profiles - usage.mean(axis=0) @ profiles) / deviation.clip(1e-12)).T
    return adata[:, counts.getnnz(axis=0) >= 10].copy()


def plant(adata, shares, seed, level=(0.3, 2), n_genes=60, fold=7):
    """Raise modest genes in random cells, for each share, by thinning their counts in all other cells.

    The genes have a mean count within `level`, and every batch detects them. Where there are few, the nearest make 150.
    """
    rng, counts = np.random.default_rng(seed), sparse.csr_matrix(adata.X, dtype=np.float32, copy=True)
    means, (low, high) = np.log(np.asarray(counts.mean(axis=0)).ravel() + 1e-9), np.log(level)
    distance = np.maximum(low - means, means - high).clip(0)
    distance[(pd.get_dummies(adata.obs["batch"]).to_numpy(np.float32).T @ counts == 0).any(axis=0)] = np.inf
    modest = rng.permutation(np.flatnonzero(distance <= np.sort(distance)[149]))
    cells, genes = np.zeros((adata.n_obs, len(shares)), bool), np.zeros((adata.n_vars, len(shares)), bool)
    rows = np.repeat(np.arange(adata.n_obs), np.diff(counts.indptr))
    for place, share in enumerate(shares):
        cells[rng.permutation(adata.n_obs)[: round(share * adata.n_obs)], place] = True
        genes[modest[place * n_genes : (place + 1) * n_genes], place] = True
        thinned = genes[counts.indices, place] & ~cells[rows, place]
        counts.data[thinned] = rng.binomial(counts.data[thinned].astype(int), 1 / fold)
    counts.eliminate_zeros()
    planted = ad.AnnData(counts, adata.obs.copy(), adata.var.copy())
    planted.obsm["true_usage"], planted.varm["true_loadings"] = cells, genes
    return planted


def read_task(folder, name):
    return ad.read_h5ad(Path(folder) / "batches" / f"{name}.h5ad")


def donor_halves(adata, most_cells=3000):
    """Return cells of two disjoint halves of the donors."""
    rng, donors = np.random.default_rng(0), adata.obs["donor" if "donor" in adata.obs else "batch"].astype(str)
    first = donors.isin(rng.permutation(np.unique(donors))[::2]).to_numpy()
    halves = [adata[np.sort(rng.permutation(np.flatnonzero(own))[:most_cells])] for own in (first, ~first)]
    return [half[:, half.X.getnnz(axis=0) >= 10].copy() for half in halves]
