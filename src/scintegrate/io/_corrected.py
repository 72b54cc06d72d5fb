"""Saving expression without batch effects."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.io import write_elem

from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_result
from .._pipeline.corrected import Genes, fit_corrected, wanted_genes
from ._replace import check_target, new_hdf5, replacing


def write_corrected(
    data: Data,
    path: str | os.PathLike[str],
    *,
    genes: Genes = None,
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
) -> None:
    """Write the table of :func:`~scintegrate.get.corrected` as the X of a new file, without holding it in memory.

    The file has the names of the cells and genes, the cells' batches and the embedding. X is dense, at 4 bytes a value.

    Parameters
    ----------
    data, genes, layer, n_jobs, key
        As for :func:`~scintegrate.get.corrected`.
    path
        An `.h5ad` file that does not exist yet, so that no counts can be replaced by it.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.io.write_corrected(adata, "corrected.h5ad")
    """
    if Path(path).suffix != ".h5ad":
        raise ValueError(f"Cannot write {path}: its name must end in .h5ad.")
    if check_target(path).exists():
        raise FileExistsError(f"{path} exists, and may hold counts. Remove it, or write to a new file.")
    result = load_result(data, key)
    found = fit_corrected(result, wanted_genes(genes), layer, n_jobs, key)
    batches = pd.Categorical.from_codes(result.batches.codes, result.batches.names)
    obs = pd.DataFrame({"batch": batches}, pd.Index(np.asarray(found.cells, object), dtype=object))
    var = pd.DataFrame(index=pd.Index(np.asarray(found.genes, object), dtype=object))
    with replacing(path) as new, new_hdf5(new) as root:
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name, value in {"obs": obs, "var": var, "obsm": {embedding_key(key): found.readout.embedding}}.items():
            write_elem(root, name, value)
        X = root.create_dataset("X", (len(obs), len(var)), np.float32)
        X.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in found.chunks():
            X[rows] = found.readout.predict(rows)
