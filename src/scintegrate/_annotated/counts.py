"""The input of a fit: one AnnData, or several with different features, as one matrix with batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from .._blocks.sources import is_lazy
from .._blocks.stack import Part, StackedMatrix
from .batches import Batches, BatchKey, as_batches, as_names, batch_labels, column, combine, key_list
from .checks import check_copyable, check_key, check_not_backed_view, listed

RAW = "raw"
MEASURED = "measured"
Data = Any  # an AnnData, a MuData, or a mapping of names to AnnData
Measured = Mapping[Any, str | Sequence[str]]


@dataclass(frozen=True)
class Member:
    """One AnnData of the input: its rows in the whole, and the column that each of its matrix's genes has there."""

    adata: AnnData
    rows: slice
    columns: NDArray[np.int32]
    from_raw: bool

    @property
    def var(self) -> Any:
        """The annotation of the matrix's genes."""
        return self.adata.raw.var if self.from_raw else self.adata.var


@dataclass(frozen=True)
class Counts:
    """A cells x genes matrix in any storage, with what each batch measured."""

    matrix: Any
    genes: pd.Index
    batches: Batches
    measured: NDArray[np.bool_]
    members: list[Member]
    lazy: bool
    batch_column: str | None
    """The `obs` column that names the batches, if one does."""


def datasets_of(data: Data) -> dict[str, AnnData] | None:
    """Return the named objects of a MuData or a mapping, or None for anything else."""
    named = data if isinstance(data, Mapping) else getattr(data, "mod", None)
    if named is not None and not len(named):
        raise ValueError("There are no data sets in the input.")
    return None if named is None else {str(name): adata for name, adata in named.items()}


def objects_of(data: Data) -> list[AnnData]:
    """Return the AnnData objects of an input."""
    named = datasets_of(data)
    return [data] if named is None else list(named.values())


def copy_of(data: Data) -> Data:
    """Return a copy of an input that is in memory."""
    for adata in objects_of(data):
        check_not_backed_view(adata)
        check_copyable(adata)
    return {name: adata.copy() for name, adata in data.items()} if isinstance(data, Mapping) else data.copy()


def pick_matrix(adata: AnnData, layer: str | None) -> tuple[Any, pd.Index, bool]:
    """Return X, a layer or `raw.X`, with its genes and whether it is from raw."""
    check_not_backed_view(adata)
    from_raw = layer == RAW and RAW not in adata.layers and adata.raw is not None
    if layer is not None:
        check_key(layer, layer_names(adata), "the layers of this AnnData")
    matrix = adata.raw.X if from_raw else adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"X is empty. Pass layer= with the name of the counts. There is {listed(layer_names(adata))}.")
    genes = adata.raw.var_names if from_raw else adata.var_names
    if tuple(matrix.shape) != (len(adata.obs_names), len(genes)):  # a backed object does not check this itself
        raise ValueError(
            f"The matrix claims the shape {tuple(map(int, matrix.shape))}, but there are {len(adata.obs_names)} cells "
            f"and {len(genes)} genes. The file is corrupt: save it again from its source."
        )
    return matrix, genes, from_raw


def layer_names(adata: AnnData) -> list[str]:
    """Return what `layer=` may be."""
    return [name for name in adata.layers if name is not None] + [RAW] * (adata.raw is not None)


def join_genes(gene_lists: Mapping[Any, pd.Index]) -> tuple[pd.Index, list[NDArray[np.int32]]]:
    """Return the union of the lists, and each list's places in it."""
    lists = list(gene_lists.values())
    if all(genes.equals(lists[0]) for genes in lists[1:]):
        return lists[0], [np.arange(len(lists[0]), dtype=np.int32)] * len(lists)
    for name, genes in gene_lists.items():
        if genes.has_duplicates:
            raise ValueError(
                f"Genes are joined by name, but {name} repeats {listed(genes[genes.duplicated()].unique())}. "
                "Call .var_names_make_unique() on it, or use gene ids as names."
            )
    places, union = pd.factorize(np.concatenate([np.asarray(genes, object) for genes in lists]))
    return pd.Index(union, dtype=object), np.split(places.astype(np.int32), np.cumsum(list(map(len, lists)))[:-1])


def files_entry(key: str, names: Sequence[str]) -> dict[str, Any]:
    """Return the `uns` entry that says that `obs[key]` names joined files, in the order of `varm`'s table of genes."""
    return {"version": 1, "obs_key": key, "names": np.array(names, object)}


def files_key(adata: AnnData) -> str | None:
    """Return the `obs` column that names each cell's file, if the object was joined from several."""
    key = adata.uns.get(MEASURED, {}).get("obs_key")
    return key if key in adata.obs.columns else None


def read_counts(data: Data, batch_key: BatchKey, layer: str | None, measured: Measured | None = None) -> Counts:
    """Return the matrix and batches of an input. Each data set of several is a batch, or is split by `batch_key`."""
    named = datasets_of(data)
    objects = objects_of(data)
    if len(set(map(id, objects))) < len(objects):
        raise ValueError("One AnnData is in the input twice, and could hold only one result. Pass a .copy() of it.")
    matrices, gene_lists, from_raw = zip(*(pick_matrix(adata, layer) for adata in objects), strict=True)
    for adata, genes in zip(objects, gene_lists, strict=True):
        if not adata.n_obs or not len(genes):
            raise ValueError(f"The matrix is empty: it has {adata.n_obs} cells and {len(genes)} genes.")
    genes, columns = join_genes(dict(zip(map(repr, named or [None]), gene_lists, strict=True)))
    tops = np.cumsum([0, *(adata.n_obs for adata in objects)]).tolist()
    members = list(map(Member, objects, map(slice, tops, tops[1:]), columns, from_raw))

    if named is None:
        matrix, batches = matrices[0], as_batches(batch_labels(data, batch_key))
    else:
        matrix = StackedMatrix(list(map(Part, matrices, np.diff(tops), columns)), len(genes))
        labels = [_labels_within(adata, name, batch_key) for name, adata in named.items()]
        batches = as_batches(union_categoricals(labels))
    table = _measured_table(members, batches, genes, measured or {})
    keys = key_list(batch_key)
    batch_column = keys[0] if named is None and len(keys) == 1 and isinstance(keys[0], str) else None
    return Counts(matrix, genes, batches, table, members, any(map(is_lazy, matrices)), batch_column)


def _labels_within(adata: AnnData, name: str, batch_key: BatchKey) -> pd.Categorical:
    whole = pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), [name])
    return as_names(whole if batch_key is None else combine([whole, batch_labels(adata, batch_key)]))


def _measured_table(members: list[Member], batches: Batches, genes: pd.Index, stated: Measured) -> NDArray[np.bool_]:
    """Return batches x genes. A batch measured a gene only if all of its cells did."""
    table = np.ones((len(batches), len(genes)), bool)

    def restrict(places: NDArray, columns: NDArray) -> None:
        own = np.zeros(len(genes), bool)
        own[columns] = True
        table[np.unique(places)] &= own

    for member in members:
        adata, codes = member.adata, batches.codes[member.rows]
        if len(member.columns) < len(genes):
            restrict(codes, member.columns)
        varm = adata.raw.varm if member.from_raw else adata.varm
        if MEASURED in adata.uns and MEASURED in varm:
            key, names = adata.uns[MEASURED]["obs_key"], list(adata.uns[MEASURED]["names"])
            groups = as_names(column(adata.obs, key, "adata.obs, which must say what file each cell came from"))
            pairs = np.unique(groups.codes.astype(np.int64) * len(batches) + codes)
            for place, name in enumerate(groups.categories):
                check_key(name, names, f"uns[{MEASURED!r}], which lists the genes of each obs[{key!r}]")
                own = np.asarray(varm[MEASURED])[:, names.index(name)]
                restrict(pairs[pairs // len(batches) == place] % len(batches), member.columns[own])
    for batch, marks in zip(batches.find(list(stated), "measured"), stated.values(), strict=True):
        restrict(batch, np.flatnonzero(gene_mask(members, genes, marks, "measured")))
    return table


def gene_mask(members: list[Member], genes: pd.Index, marks: Any, argument: str) -> NDArray[np.bool_]:
    """Return the genes that a boolean `var` column, a boolean array or a list of names marks."""
    if isinstance(marks, str):
        mask = np.zeros(len(genes), bool)
        owners = [member for member in members if marks in member.adata.var or marks in member.var]
        for member in owners or members[:1]:
            if marks in member.var:
                mask[member.columns[_booleans(column(member.var, marks), marks)]] = True
            else:
                own = _booleans(column(member.adata.var, marks, "adata.var"), marks)
                mask |= genes.isin(member.adata.var_names[own])
        return mask
    is_boolean = pd.api.types.infer_dtype(list(marks), skipna=True) == "boolean"
    if (
        is_boolean
        and isinstance(marks, pd.Series)
        and not isinstance(marks.index, pd.RangeIndex)
        and not marks.index.equals(genes)
    ):
        if not genes.isin(marks.index).any():
            raise KeyError(f"{argument} is matched by name, but its index ({listed(marks.index, 3)}) names no gene.")
        return genes.isin(marks.index[_booleans(marks, argument)])
    if is_boolean:
        if len(marks) != len(genes):
            raise ValueError(f"{argument} has {len(marks)} entries, but the matrix has {len(genes)} genes.")
        return _booleans(pd.Series(marks), argument)
    names = pd.Index(list(marks), dtype=object)
    if len(absent := names[~names.isin(genes)]):
        raise KeyError(f"{argument} names {len(absent)} genes that the matrix lacks: {listed(absent)}.")
    return genes.isin(names)


def _booleans(values: pd.Series, name: str) -> NDArray[np.bool_]:
    # Concatenating objects, or a trip through R, leaves a boolean column as objects, numbers or text with gaps.
    text = values.astype(object).where(values.notna(), False).astype(str).str.lower()
    true = text.isin(["true", "1", "1.0"])
    if not (known := true | text.isin(["false", "0", "0.0"])).all():
        raise ValueError(f"{name!r} must mark genes as true or false, but holds {listed(values[~known].unique(), 3)}.")
    return true.to_numpy()
