"""`layer=`: making a layer or raw the X of an object, and putting both back when it is saved."""

import os
import zlib
from collections.abc import Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import scipy.sparse as sp

from .._annotated.checks import check_key
from .._annotated.counts import RAW
from .._annotated.inmf import loadings_key
from .._annotated.model import is_model_entry
from .._annotated.private import allow_copy, to_memory
from .._blocks.files import FileMatrix, address_of
from .._blocks.stack import StackedMatrix
from ._formats import Elements

OPENED = "opened_layer"  # in uns, where it outlasts loading and copying; never saved
_OF_FILE_X = "of_file_X"  # in the params of a result that the file held, and that was fitted on its own X


def check_layer(elements: Elements, layer: str | None, path: Path) -> None:
    """Refuse a file that lacks the counts."""
    if layer is not None:
        check_key(layer, [*elements["layers"], *[RAW] * bool(elements[RAW])], f"the layers of {path}")
    elif elements["X"] is None:
        raise ValueError(f"{path} has no X. Pass layer= with the name of its counts.")


def opened(matrix: Any) -> Any:
    """Return a matrix that stays on disk until its `copy` loads it. One in memory is returned as it is."""
    if isinstance(matrix, FileMatrix):
        # A second handle, since a matrix that referred to itself would keep its file open after its last use.
        matrix, twin = matrix.open(), matrix.open()
    elif isinstance(matrix, StackedMatrix):
        matrix, twin = copy(matrix), matrix
    else:
        return matrix
    matrix.copy = partial(to_memory, twin)
    return matrix


def _path_id(path: Path) -> int:
    return zlib.crc32(os.fsencode(path.resolve()))  # not the path, which anndata's own writers would save


def _displaced(elements: Elements, layer: str) -> Elements:
    """Return what this layer takes the place of."""
    keys = ["X"] if layer in elements["layers"] else ["X", "layers", "var", "varm", "varp"]
    return {key: elements.get(key, {}) for key in keys}


def as_anndata(elements: Elements, layer: str | None, paths: list[Path]) -> ad.AnnData:
    """Return the object, with `layer` as its X."""
    source: Any = elements["layers"].get(layer) if layer in elements["layers"] else (elements.get(RAW) or {}).get("X")
    elements["layers"] = {name: opened(matrix) for name, matrix in elements["layers"].items()}
    for owner in filter(None, (elements, elements.get(RAW))):
        owner["X"] = opened(owner["X"])
    uns = elements.setdefault("uns", {})
    uns.pop(OPENED, None)
    if layer is not None:
        displaced = _displaced(elements, layer)
        if layer not in elements["layers"]:
            elements = {key: value for key, value in elements.items() if key not in displaced} | elements[RAW]
            del elements[RAW]
        elements["X"] = opened(source) if isinstance(source, FileMatrix | StackedMatrix) else source.copy()
        if isinstance(source, FileMatrix | StackedMatrix):
            elements["X"].displaced = layer, displaced
        uns[OPENED] = {"layer": layer, "file": _path_id(paths[0]) if len(paths) == 1 else 0}
        for params in (entry["params"] for entry in uns.values() if is_model_entry(entry) and "params" in entry):
            if params.get("layer") is None:
                params[_OF_FILE_X] = True
            elif params["layer"] == layer == RAW:
                del params["layer"]
    if isinstance(elements["X"], StackedMatrix):
        stored = [address.path for part in elements["X"].parts if (address := address_of(part.matrix))]
        elements["X"].inputs = [*(path.resolve() for path in paths), *stored]
    adata = ad.AnnData(**elements)
    allow_copy(adata)
    return adata


def was_opened_from(adata: ad.AnnData, path: Path) -> str | None:
    """Return the layer of this file that became the object's X, if one did."""
    note = adata.uns.get(OPENED, {})
    return note["layer"] if note.get("file") == _path_id(path) and path.exists() else None


def restored(elements: Elements, replaced: tuple[str, Elements] | None) -> Elements:
    """Return the elements as a file should hold them. `replaced` has the layer and file of an X that was loaded."""
    X = elements["X"]
    displaced: Elements
    layer, displaced = getattr(X, "displaced", (None, {}))
    if layer is None and replaced is not None:
        layer, file = replaced
        displaced = _displaced(file, layer) if layer in file["layers"] or file[RAW] else {}
        own = file if len(displaced) == 1 else file[RAW]
        if not (
            displaced
            and elements["obs"].index.equals(file["obs"].index)
            and elements["var"].index.equals(own["var"].index)
            and _same_values(X, opened(file["layers"].get(layer, own["X"])))
        ):
            raise ValueError(
                f"This was opened with layer={layer!r}, and its X, cells or genes have changed since. The file's own X "
                f"would be lost. Write to a new file, or `del adata.uns[{OPENED!r}]` to give that X up."
            )
    elements["uns"] = {key: _with_layer(entry, layer) for key, entry in elements["uns"].items() if key != OPENED}
    if len(displaced) == 1:
        if not _same_values(X, elements["layers"].setdefault(layer, X)):
            raise ValueError(f"X was opened from layers[{layer!r}], which now holds other values. Rename that layer.")
    elif displaced:
        if elements["layers"] or elements["varp"] or elements[RAW]:
            raise ValueError("This was opened with layer='raw', which has no place for a new raw, layers or varp.")
        elements[RAW] = raw = {key: elements[key] for key in ("X", "var", "varm")}
        genes = raw["var"].index
        if genes.is_unique and (places := genes.get_indexer(displaced["var"].index)).min(initial=0) >= 0:
            # Results are looked for in varm, so the file's own genes get their rows of them too.
            fits = [loadings_key(key) for key, entry in elements["uns"].items() if is_model_entry(entry)]
            rows = {key: raw["varm"][key][places] for key in fits if key in raw["varm"]}
            displaced = displaced | {"varm": displaced["varm"] | rows}
    return elements | displaced


def _with_layer(entry: Any, layer: str | None) -> Any:
    """Make a result that was fitted on the opened X name the layer that this goes back to."""
    if not (is_model_entry(entry) and isinstance(entry.get("params"), Mapping)):
        return entry
    params = dict(entry["params"])
    if not params.pop(_OF_FILE_X, False) and layer is not None and params.get("layer") is None:
        params["layer"] = layer
    return {**entry, "params": params}


def _same_values(first: Any, second: Any) -> bool:
    stored = [getattr(each, "parts", None) or address_of(each) or each for each in (first, second)]
    if stored[0] is stored[1] or (all(isinstance(each, FileMatrix) for each in stored) and stored[0] == stored[1]):
        return True
    if first is None or first.shape != second.shape:
        return False
    first, second = (sp.csr_matrix(to_memory(each)) for each in (first, second))
    return bool((first != second).nnz == np.isnan(first.data).sum() == np.isnan(second.data).sum())  # NaN != NaN
