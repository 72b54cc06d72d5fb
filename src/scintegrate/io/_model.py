"""Model files."""

import os
from pathlib import Path

import h5py
from anndata.io import read_elem, write_elem

from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, model_for
from .._annotated.inmf import load_model as model_of
from .._annotated.model import model_entry, read_model_entry
from .._blocks.files import open_root
from .._inmf.model import Model
from ._replace import new_hdf5, replacing

_GROUP = "scintegrate_model"


def save_model(model: Model | Data, path: str | os.PathLike[str], *, key: str | None = None) -> None:
    """Save all that is needed to project into a reference or extend it, and none of its counts.

    The file is HDF5, with a format version and no pickles. It has no cell names, but it summarises each batch: for a
    batch of very few cells, those summaries come close to the cells' own expression.

    Parameters
    ----------
    model
        From :func:`~scintegrate.get.model`, or a fitted AnnData.
    path
        By convention it ends in `.inmf.h5`. Only a model file is ever replaced.
    key
        The `key_added` of the fit to save, if the AnnData has several.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.io.save_model(si.get.model(adata), "reference.inmf.h5")
    """
    entry = model_entry(model_for(model, DEFAULT_KEY) if key is None else model_of(model, key))
    target = Path(path).expanduser()
    if target.is_file() and target.stat().st_size and not _holds_only_a_model(target):
        raise FileExistsError(f"{path} exists and is no model file, so it is not replaced. Choose another name.")
    with replacing(target) as new, new_hdf5(new) as file:
        write_elem(file, _GROUP, entry, dataset_kwargs={"compression": "gzip"})


def _holds_only_a_model(path: Path) -> bool:
    return h5py.is_hdf5(path) and list(open_root(path)) == [_GROUP]


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load a model from :func:`save_model`, for :func:`~scintegrate.tl.project` and :func:`~scintegrate.tl.extend`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.io.save_model(adata, "reference.inmf.h5")
    >>> si.io.load_model("reference.inmf.h5").n_comps
    6
    """
    root = open_root(Path(path).expanduser())
    if _GROUP not in root:
        raise ValueError(f"{path} is no model file. For a fitted AnnData, use si.get.model(si.io.open(path)).")
    return read_model_entry(read_elem(root[_GROUP]), str(path))


def given_model(model: Model | Data | str | os.PathLike[str], key: str) -> Model:
    """Return the model that an argument means: a model, its file, or a fitted input."""
    return load_model(model) if isinstance(model, str | os.PathLike) else model_for(model, key)
