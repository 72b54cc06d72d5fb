"""LIGER's scaling, for data in memory."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from .._annotated.batches import BatchKey
from .._annotated.counts import read_counts
from .._annotated.private import make_actual
from .._blocks.access import open_reader
from .._blocks.memory import light_resources
from .._blocks.transform import Transform
from .._inmf.preprocess.scaling import gain_of, root_mean_square


def scale_not_center(
    adata: AnnData,
    batch_key: BatchKey = None,
    *,
    layer: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Divide each gene by its root mean square in each batch, without centring, so that values stay non-negative.

    This is one step of what :func:`~scintegrate.tl.inmf` does by itself. It does not normalise. Pass the result to
    `inmf` with `values="scaled"`.

    Parameters
    ----------
    adata
        Normalised values, in memory.
    batch_key
        The `obs` column, or columns, of batches.
    layer
        The layer to scale, in place of X.
    key_added
        A layer for the result. By default it replaces the matrix that was scaled.
    copy
        Whether to return a copy, and leave `adata` alone.

    Returns
    -------
    `None`, or a copy. The new matrix is float32, and sparse if the old one was.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> sc.pp.normalize_total(adata, target_sum=1)
    >>> si.pp.scale_not_center(adata, "batch", key_added="scaled")
    >>> si.tl.inmf(adata, "batch", layer="scaled", values="scaled", flavor="liger2")
    """
    counts = read_counts(adata, batch_key, layer)
    if counts.lazy or counts.members[0].from_raw:
        raise ValueError(
            "scale_not_center changes X or a layer in memory. For a backed matrix or raw, call si.tl.inmf on the "
            "counts: it scales them as it reads."
        )
    codes, n_batches = counts.batches.codes, len(counts.batches)
    with open_reader(counts.matrix, codes, light_resources(None, lazy=False)) as reader:
        gain = gain_of(root_mean_square(reader.moments(Transform(np.zeros(n_batches), np.zeros(n_batches, bool)))))
        parts, done = [], 0
        for rows in reader.source.read(0, adata.n_obs):
            own = rows.of_values(codes[done : (done := done + rows.n_cells)])
            parts.append(rows._replace(values=rows.values * gain[own, rows.genes]).to_scipy(adata.n_vars))
    scaled = sp.vstack(parts, format="csr")
    scaled = scaled.asformat(counts.matrix.format) if sp.issparse(counts.matrix) else scaled.toarray()

    if copy:
        adata = adata.copy()
    elif adata.is_view:
        make_actual(adata)
    if (target := key_added or layer) is None:
        adata.X = scaled
    else:
        adata.layers[target] = scaled
    return adata if copy else None
