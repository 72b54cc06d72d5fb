"""Every use of anndata's private names: it has no public way to load, copy or write a new kind of matrix."""

from collections.abc import Callable
from typing import Any

import anndata as ad
import h5py
import zarr
from anndata._core.file_backing import to_memory
from anndata._io.specs import _REGISTRY
from anndata.experimental import IOSpec

from .._blocks.stack import StackedMatrix

__all__ = ["allow_copy", "detach", "make_actual", "register_writer", "to_memory", "viewed"]

to_memory.register(StackedMatrix, lambda matrix, copy=False: matrix.to_memory())


def allow_copy(adata: ad.AnnData) -> None:
    """Let `adata.copy()` call its matrices' own `copy`, which anndata 0.13 does not try for those on disk."""
    adata._has_raw_zarr_or_h5_array = bool


def viewed(adata: ad.AnnData) -> ad.AnnData:
    """Return the object that this is a view of, or itself."""
    return adata._adata_ref if adata.is_view else adata


def make_actual(view: ad.AnnData) -> None:
    """Make a view in memory an object of its own, so that setting its X leaves the parent alone."""
    view._init_as_actual(view.copy())


def detach(view: ad.AnnData, elements: dict[str, Any]) -> None:
    """Make a view an object of its own. anndata's way copies `uns`, which fails where that is on disk."""
    view._init_as_actual(**elements | {"uns": to_memory(elements["uns"])})


def register_writer(write: Callable[[Any, str, StackedMatrix, Any], None]) -> None:
    """Have anndata's own writers save a stack."""

    def write_elem(group: Any, key: str, matrix: StackedMatrix, *, _writer: Any, dataset_kwargs: Any = ()) -> None:
        write(group, key, matrix, dict(dataset_kwargs))

    for group_type in (h5py.Group, zarr.Group):
        _REGISTRY.register_write(group_type, StackedMatrix, IOSpec("csr_matrix", "0.1.0"))(write_elem)
