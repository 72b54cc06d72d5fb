"""Grow an atlas of any size from labelled counts, for timing.

    python benchmarks/grow.py OUT.h5ad 1000000 [--source FILE] [--batches 44] [--shuffle]

A new cell keeps about a third of the counts of three cells of one type and batch. Each new batch has its own chance to
keep each gene. The source has obs["batch"] and obs["cell_type"], and is by default simulated.
"""

import argparse
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

import scintegrate as si

_PARENTS, _CELLS_AT_ONCE = 3, 10_000


def simulated():
    """Four studies with unlike mixtures of 15 types, from common to rare."""
    shares = np.random.default_rng(0).dirichlet(60 * np.geomspace(1, 0.02, 15), 4)
    return si.datasets.simulate_batches(20_000, n_genes=12_000, composition=shares, depth=800, rng=1)


def grow(source, path, n_cells, n_batches=44, *, shuffle=False):
    rng, counts = np.random.default_rng(0), sparse.csr_matrix(source.X, dtype=np.float32)
    studies, types = (pd.factorize(source.obs[key])[0] for key in ("batch", "cell_type"))
    weights = rng.uniform(0.3, 1.7, n_batches)
    batches = rng.choice(n_batches, n_cells, p=weights / weights.sum())
    batches = batches if shuffle else np.sort(batches)

    def draw(groups, wanted):
        """Return a random cell of each wanted group."""
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        return order[(np.cumsum(sizes) - sizes)[wanted] + rng.integers(sizes[wanted])]

    models, groups = draw(studies, batches % (studies.max() + 1)), studies * (types.max() + 1) + types
    chances = (rng.lognormal(0, 0.25, (n_batches, source.n_vars)) / _PARENTS).clip(max=1)
    names = pd.Index([f"cell{row}" for row in range(n_cells)], dtype=object)
    obs = {"batch": batches.astype(str), "cell_type": source.obs["cell_type"].to_numpy(str)[models]}
    ad.settings.allow_write_nullable_strings = True
    var = pd.DataFrame(index=pd.Index(list(source.var_names), dtype=object))
    ad.AnnData(obs=pd.DataFrame(obs, names, dtype=object).astype("category"), var=var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for start in range(0, n_cells, _CELLS_AT_ONCE):
            rows = slice(start, start + _CELLS_AT_ONCE)
            part = sum(counts[draw(groups, groups[models[rows]])] for _ in range(_PARENTS))
            kept = chances[np.repeat(batches[rows], np.diff(part.indptr)), part.indices]
            part.data = rng.binomial(part.data.astype(np.int64), kept).astype(np.float32)
            part.eliminate_zeros()
            if start:
                ad.io.sparse_dataset(file["X"]).append(part)
            else:
                ad.io.write_elem(file, "X", part, dataset_kwargs={"indptr_dtype": np.int64, "chunks": (1 << 17,)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("cells", type=int)
    parser.add_argument("--source", type=Path)
    parser.add_argument("--batches", type=int, default=44)
    parser.add_argument("--shuffle", action="store_true")
    options = parser.parse_args()
    cells = ad.read_h5ad(options.source) if options.source else simulated()
    grow(cells, options.out, options.cells, options.batches, shuffle=options.shuffle)
