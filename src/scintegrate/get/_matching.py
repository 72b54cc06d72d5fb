"""A stored matching as a matrix, a table or one AnnData."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._annotated.matching import confidence_key, coordinates_key, load_matching
from .._numerics.voting import row_shares


def matching(
    mdata: MuData, modalities: Sequence[str] | None = None, *, matching_key: str | None = None
) -> sparse.csr_matrix:
    """Return the soft matching: for each cell of one modality, weights on a few cells of the other.

    Parameters
    ----------
    mdata
        After :func:`scintegrate.tl.synmatch`. It may have been subset or reordered since.
    modalities
        Those of the rows and of the columns. By default, the order in which they were matched.
    matching_key
        The `key_added` of the matching, where there are several.

    Returns
    -------
    A matrix in the modalities' present order. Each row sums to 1, or is empty if all its matches have been removed.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> si.get.matching(mdata, ("atac", "rna")).shape
    (600, 600)
    """
    return sparse.csr_matrix(row_shares(load_matching(mdata, modalities, matching_key).edges()))


def pairs(mdata: MuData, modalities: Sequence[str] | None = None, *, matching_key: str | None = None) -> pd.DataFrame:
    """Return the matched pairs, one a row.

    Parameters
    ----------
    mdata, modalities, matching_key
        As for :func:`matching`.

    Returns
    -------
    A column of cell names for each modality, and `confidence`: the lowest among the cells that name this partner.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> list(si.get.pairs(mdata).columns)
    ['rna', 'atac', 'confidence']
    """
    stored = load_matching(mdata, modalities, matching_key)
    named = []
    for side, columns in ((stored, ("own", "other")), (stored.reversed(), ("other", "own"))):
        partners, confidence = side.partners(), np.asarray(side.column(confidence_key(stored.key)))
        rows = {columns[0]: np.arange(len(partners)), columns[1]: partners, "confidence": confidence}
        named.append(pd.DataFrame(rows)[partners >= 0])
    table = pd.concat(named).groupby(["own", "other"], as_index=False).min()
    first, second = stored.own, stored.other
    names = {first.name: first.adata.obs_names[table["own"]], second.name: second.adata.obs_names[table["other"]]}
    return pd.DataFrame(names | {"confidence": table["confidence"].to_numpy()})


def joint(mdata: MuData, modalities: Sequence[str] | None = None, *, matching_key: str | None = None) -> AnnData:
    """Stack both modalities' cells in their shared coordinates, for scanpy's neighbours, clustering and UMAP.

    Parameters
    ----------
    mdata, modalities, matching_key
        As for :func:`matching`.

    Returns
    -------
    An AnnData whose `X` and `obsm["X_synmatch"]` are the coordinates. `obs` has the columns of both modalities, with
    `modality` and `cell`, the original name. If the modalities share a name, all become `"modality:cell"`.

    Examples
    --------
    >>> import scanpy as sc
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> both = si.get.joint(mdata)
    >>> sc.pp.neighbors(both, use_rep="X_synmatch")
    """
    stored = load_matching(mdata, modalities, matching_key)
    sides = stored.own, stored.other
    tables = [
        side.adata.obs if isinstance(side.adata.obs, pd.DataFrame) else side.adata.obs.to_memory() for side in sides
    ]
    obs = pd.DataFrame(
        {column: _stacked(tables, column) for column in tables[0].columns.union(tables[1].columns, sort=False)}
    )
    cells = tables[0].index.append(tables[1].index)
    modality = pd.Categorical.from_codes(
        np.repeat([0, 1], [len(table) for table in tables]), [side.name for side in sides]
    )
    obs = obs.rename(columns={"modality": "modality_original", "cell": "cell_original"})
    obs = obs.assign(modality=modality, cell=np.asarray(cells, dtype=object))
    obs.index = (cells if cells.is_unique else pd.Index(modality.astype(str)) + ":" + cells.astype(str)).rename(None)
    coordinates = np.concatenate([stored.coordinates(), stored.reversed().coordinates()])
    return AnnData(coordinates, obs=obs, obsm={coordinates_key(stored.key): coordinates.copy()})


def _stacked(tables: list[pd.DataFrame], column: str) -> pd.Series:
    """Stack a column that one side may lack, in a type that can still be plotted and saved."""
    parts = [table[column] if column in table else pd.Series(np.nan, table.index) for table in tables]
    if parts[0].dtype == parts[1].dtype or all(part.dtype.kind in "iuf" for part in parts):
        return pd.concat(parts, ignore_index=True)
    labels = [part.astype("category").cat.rename_categories(str) for part in parts]
    categories = pd.Index([*labels[0].cat.categories, *labels[1].cat.categories]).unique()
    codes = [np.append(categories.get_indexer(part.cat.categories), -1)[part.cat.codes] for part in labels]
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), categories))
