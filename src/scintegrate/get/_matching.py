"""A stored matching as a matrix, a table or one AnnData."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._annotated.checks import check_key
from .._annotated.counts import Data, datasets_of
from .._annotated.embeddings import read_embedding
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_model, same_space
from .._annotated.matching import confidence_key, embedded_together, load_matching
from .._annotated.model import is_model_entry
from .._annotated.peak_links import DEFAULT_KEY as PEAK_LINKS
from .._annotated.peak_links import load_peak_links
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


def joint(
    mdata: Data, modalities: Sequence[str] | None = None, *, matching_key: str | None = None, use_rep: str | None = None
) -> AnnData:
    """Stack the modalities' cells in their shared coordinates, for scanpy's neighbours, clustering and UMAP.

    Parameters
    ----------
    mdata
        A MuData after :func:`scintegrate.tl.synmatch`, or a MuData or a mapping after :func:`scintegrate.tl.inmf`.
    modalities
        By default all that were matched or integrated together.
    matching_key
        The `key_added` of the matching, where there are several.
    use_rep
        The `obsm` key of another shared embedding. By default the matching's if there is one, and else `"X_inmf"`.

    Returns
    -------
    An AnnData with the coordinates in `X`, and in `obsm` under their key. `obs` has the columns of all modalities, with
    `modality` and `cell`, the original name. If the modalities share a name, all become `"modality:cell"`.

    Examples
    --------
    >>> import scanpy as sc
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> both = si.get.joint(mdata)
    >>> sc.pp.neighbors(both, use_rep="X_synmatch")
    """
    members, key = _embedded(mdata, modalities, matching_key, use_rep)
    tables = [own.obs if isinstance(own.obs, pd.DataFrame) else own.obs.to_memory() for own in members.values()]
    columns = dict.fromkeys(column for table in tables for column in table.columns)
    obs = pd.DataFrame({column: _stacked(tables, column) for column in columns})
    cells = tables[0].index.append([table.index for table in tables[1:]])
    modality = pd.Categorical.from_codes(np.repeat(range(len(tables)), [len(own) for own in tables]), list(members))
    obs = obs.rename(columns={"modality": "modality_original", "cell": "cell_original"})
    obs = obs.assign(modality=modality, cell=np.asarray(cells, dtype=object))
    obs.index = (cells if cells.is_unique else pd.Index(modality.astype(str)) + ":" + cells.astype(str)).rename(None)
    coordinates = np.concatenate([read_embedding(own, key, f"mdata[{name!r}]") for name, own in members.items()])
    return AnnData(coordinates, obs=obs, obsm={key: coordinates.copy()})


def _embedded(
    data: Data, modalities: Sequence[str] | None, matching_key: str | None, use_rep: str | None
) -> tuple[dict[str, AnnData], str]:
    if (named := datasets_of(data)) is None:
        raise TypeError("Expected a MuData or a mapping of AnnData objects. One AnnData already holds all its cells.")
    if use_rep is not None and matching_key is not None:
        raise ValueError("Pass matching_key or use_rep, but not both.")
    modalities = [modalities] if isinstance(modalities, str) else None if modalities is None else list(modalities)
    if use_rep is None and (matched := embedded_together(data, modalities, matching_key)):
        return {name: named[name] for name in matched[0]}, matched[1]
    key = use_rep or embedding_key(DEFAULT_KEY)
    for name in modalities or ():
        check_key(name, named, "the modalities")
    members = {name: named[name] for name in modalities or [name for name in named if key in named[name].obsm]}
    if not members:
        raise KeyError(
            f"There is no matching, and no modality has obsm[{key!r}]. Run si.tl.synmatch or si.tl.inmf first."
        )
    fit = key.removeprefix("X_")
    models = [load_model(own, fit) for own in members.values() if is_model_entry(own.uns.get(fit))]
    if not all(same_space(models[0], other) for other in models[1:]):
        raise ValueError(f"The modalities' {key!r} come from different fits. Run si.tl.inmf on all of them at once.")
    return members, key


def _stacked(tables: list[pd.DataFrame], column: str) -> pd.Series:
    """Stack a column that one side may lack, in a type that can still be plotted and saved."""
    parts = [table[column] if column in table else pd.Series(np.nan, table.index) for table in tables]
    if all(part.dtype == parts[0].dtype for part in parts) or all(part.dtype.kind in "iuf" for part in parts):
        return pd.concat(parts, ignore_index=True)
    labels = [part.astype("category").cat.rename_categories(str) for part in parts]
    categories = pd.Index([name for part in labels for name in part.cat.categories]).unique()
    codes = [np.append(categories.get_indexer(part.cat.categories), -1)[part.cat.codes] for part in labels]
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), categories))


def peak_links(mdata: MuData, *, fdr: float | None = 0.05, key: str = PEAK_LINKS) -> pd.DataFrame:
    """Return the links between peaks and genes, the most significant first.

    Parameters
    ----------
    mdata
        After :func:`scintegrate.tl.link_peaks`.
    fdr
        The false discovery rate up to which links are kept. `None` keeps every pair that was tested.
    key
        The `key_added` of the links.

    Returns
    -------
    `gene`, `peak`, the peak's `chrom`, `start` and `end`, the gene's `tss` (from 0), the peak's `distance` downstream
    of it, their `correlation`, its `z` among like peaks, `p_value` and `q_value`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(900, ("rna", "atac"))
    >>> si.tl.synmatch(mdata)
    >>> si.tl.link_peaks(mdata)
    >>> tested = si.get.peak_links(mdata, fdr=None)
    """
    return load_peak_links(mdata, key, fdr)
