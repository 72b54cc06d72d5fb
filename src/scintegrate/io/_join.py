"""Several files as one data set, without copying their matrices."""

import logging
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._annotated.checks import listed
from .._annotated.counts import MEASURED, RAW, files_entry, join_genes
from .._blocks.files import FileMatrix
from .._blocks.stack import Part, StackedMatrix
from .._warnings import warn
from ._formats import Elements

logger = logging.getLogger("scintegrate")
_SUFFIX = re.compile(r"\.(h5ad|h5|loom|zarr|csv|tsv|txt)(\.zip|\.gz)?$")


def distinct_names(paths: list[Path]) -> list[str]:
    """Name files by the parts of their paths that differ: Cell Ranger gives every run's output the same name."""
    parts = [(*path.absolute().parent.parts, _SUFFIX.sub("", path.name)) for path in paths]
    if len({own[-1] for own in parts}) == len(parts):
        return [own[-1] for own in parts]
    if len(set(parts)) < len(parts):
        parts = [path.absolute().parts for path in paths]
    head = _common_length(parts)
    tail = _common_length([own[head:][::-1] for own in parts])
    return ["_".join(own[head : len(own) - tail]) or own[-1] for own in parts]


def _common_length(parts: list[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))))


def join(samples: Iterable[tuple[str, Elements]], label: str) -> Elements:
    """Stack the samples' cells, and join their genes by name. Keep the matrices that all of them have."""
    files: dict[str, Elements] = {}
    tables: list[pd.DataFrame] = []
    for name, file in samples:
        if name in files:
            raise ValueError(f"Two samples would be called {name!r}. Pass a mapping of names to paths.")
        if label in file["obs"]:
            raise ValueError(
                f"{name} already has a column obs[{label!r}]. Pass another name for the files' as label= or --label."
            )
        # Files mostly repeat one gene table, and hundreds of copies of it would outweigh the cells.
        for owner in filter(None, (file, file.get(RAW))):
            owner["var"] = next((table for table in reversed(tables) if table.equals(owner["var"])), owner["var"])
            tables = [*(table for table in tables[-3:] if table is not owner["var"]), owner["var"]]
        files[name] = file

    sizes = [len(file["obs"]) for file in files.values()]
    obs = _stack_frames([file["obs"] for file in files.values()])
    obs[label] = pd.Categorical.from_codes(np.repeat(np.arange(len(files)), sizes), list(files))
    if obs.index.has_duplicates:
        obs.index = obs.index + "-" + obs[label].to_numpy(object)
    joined = _join_matrices(files, sizes) | {"obs": obs, "obsm": _stack_obsm(list(files.values()), obs.index)}
    joined["uns"] = {MEASURED: files_entry(label, list(files))}
    if all(file.get(RAW) for file in files.values()):
        joined[RAW] = _join_matrices({name: file[RAW] for name, file in files.items()}, sizes)
        del joined[RAW]["layers"]
    if lost := sorted(set().union(*map(_matrix_names, files.values())) - _matrix_names(joined)):
        warn(f"Only some of the files have {listed(lost)}, so that stays in those files and is not joined.")
    return joined


def _matrix_names(file: Elements) -> set[str]:
    return {name for name in ("X", RAW) if file.get(name) is not None} | set(file.get("layers", ()))


def _in_all(files: Iterable[Elements], group: str) -> list[str]:
    first, *others = (file.get(group, {}) for file in files)
    return [key for key in first if all(key in other for other in others)]


def _join_matrices(files: dict[str, Elements], sizes: list[int]) -> Elements:
    genes, columns = join_genes({name: file["var"].index for name, file in files.items()})

    def stacked(matrices: list[Any]) -> StackedMatrix:
        types = {(each.open() if isinstance(each, FileMatrix) else each).dtype for each in matrices}
        dtype = np.float64 if np.dtype(np.float64) in types else np.float32
        return StackedMatrix(list(map(Part, matrices, sizes, columns)), len(genes), dtype)

    measured = np.zeros((len(genes), len(files)), bool)
    for place, own in enumerate(columns):
        measured[own, place] = True
    tables = {id(file["var"]): file["var"].set_axis(own) for file, own in zip(files.values(), columns, strict=True)}
    X = [file.get("X") for file in files.values()]
    return {
        "X": None if any(matrix is None for matrix in X) else stacked(X),
        "layers": {
            key: stacked([file["layers"][key] for file in files.values()]) for key in _in_all(files.values(), "layers")
        },
        "var": _join_var(list(tables.values())).set_axis(genes),
        "varm": {} if measured.all() else {MEASURED: measured},
    }


def _join_var(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Mark a gene that any file marks, as a fit of separate objects does. Keep other columns where the files agree."""
    rows = _stack_frames(tables).set_axis(np.concatenate([table.index for table in tables]))
    var = pd.DataFrame(index=np.unique(rows.index))
    for name, values in rows.items():
        if set(map(str, values.dropna().unique())) <= {"True", "False", "TRUE", "FALSE"}:
            var[name] = values.isin([True, "True", "TRUE"]).groupby(level=0).any()
        elif name == "highly_variable":  # as numbers, from R
            var[name] = values.isin([1]).groupby(level=0).any()
        elif (by_gene := values.groupby(level=0)).nunique().max() <= 1:
            var[name] = by_gene.first()
    return var


def _stack_obsm(files: list[Elements], cells: pd.Index) -> dict[str, Any]:
    obsm = {}
    # Each file's principal axes are its own, and scores would take them for those of the whole.
    for key in (key for key in _in_all(files, "obsm") if key != "X_pca"):
        parts = [file["obsm"][key] for file in files]
        if all(isinstance(part, pd.DataFrame) for part in parts):
            obsm[key] = _stack_frames(parts).set_axis(cells)
        elif len({(type(part), getattr(part, "shape", ())[1:]) for part in parts}) == 1:
            obsm[key] = sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)
    if left := sorted({key for file in files for key in file.get("obsm", ())} - set(obsm)):
        logger.info("Not joining %s of obsm, which the files do not have in common.", listed(left))
    return obsm


def _stack_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, giving each column whose files disagree on its type one that can be saved."""
    obs = pd.concat(frames)
    for name in obs.columns[[pd.api.types.is_object_dtype(dtype) for dtype in obs.dtypes]]:
        converted = obs[name].convert_dtypes()
        is_text = pd.api.types.is_object_dtype(converted) or pd.api.types.is_string_dtype(converted)
        obs[name] = obs[name].map(str, na_action="ignore").astype("category") if is_text else converted
    return obs.set_axis(obs.index.astype(str))
