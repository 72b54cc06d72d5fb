"""The sentences of a report."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import __version__
from .._annotated.checks import listed
from .._annotated.counts import Data, objects_of
from .._annotated.inmf import StoredResult, embedding_key
from .._annotated.overview import find_stored, fingerprint
from .._inmf.anchored.embedding import AnchoredAlignment
from .._numerics.clusters import CLUSTERED_CELLS
from .._numerics.umap_layout import LAID_OUT_CELLS
from .._pipeline.scoring import Scored, is_unmixed

CELLS_BEFORE = 10_000
COLUMNS = (
    "Mixing is 1 where a cluster's batches are as interspersed as chance allows, and 0 where they lie apart. Markers "
    "are the genes that are highest beside the other clusters, and are no test. Programs are the factors that the "
    "cluster uses most, each with its top genes."
)
_ONE_BATCH = 0.9
_NEW_CLUSTERS = {"resolution": 1.0, "n_neighbors": 15, "rng": 0, "max_cells": CLUSTERED_CELLS}
_NEW_LAYOUT = {"min_dist": 0.5, "n_neighbors": 15, "rng": 0, "max_cells": LAID_OUT_CELLS}


def left_apart(mixing: pd.DataFrame, scored: Scored) -> Iterator[str]:
    """Name the clusters of one batch, and those whose batches do not mix."""
    counts = scored.composition()
    if np.count_nonzero(sizes := counts.sum(axis=0)) < 2:
        return
    for (name, row), unmixed, own in zip(mixing.iterrows(), is_unmixed(mixing), counts, strict=True):
        # A batch that is most of the data is most of every cluster, so its share of its own cells must stand out too.
        top, rates = own.argmax(), own / sizes.clip(1)
        if min(share := own[top] / own.sum(), rates[top] / rates.sum()) > _ONE_BATCH:
            yield (
                f"Cluster {name} is {share:.0%} from {scored.batches.names[top]!r}. The other batches hardly have it. "
                "If its markers are those of another cluster, label_key= can join them."
            )
        elif unmixed:
            yield f"In cluster {name}, the cells of {row['least_mixed_batch']!r} lie apart from those of other batches."


def cautions(result: StoredResult) -> Iterator[str]:
    """Say what a reader should know of the fit."""
    model = result.model
    if not model.converged:
        yield "The fit stopped at max_iter, before it had converged."
    if (lacking := ~model.measured.all(axis=1)).any():
        yield f"Some of the genes were not measured in {listed(model.batches[lacking])}."
    if model.assays.any():
        yield f"The batches were taken for {len(np.unique(model.assays))} assays, each scaled by itself."
    if isinstance(model.alignment, AnchoredAlignment) and (groups := model.alignment.groups).any():
        apart = model.batches[groups != np.bincount(groups, model.n_cells).argmax()]
        yield f"The cells of {listed(apart)} share no population with the rest, and were not aligned with them."
    if n_empty := int((~result.H.any(axis=1)).sum()):
        yield f"{n_empty:,} cells have no counts in the fitted genes, so their place means nothing."


def methods(data: Data, result: StoredResult, points: NDArray, groupby: str | None, basis: str | None) -> str:
    """Return a paragraph with the parameters and versions."""
    model, source, uns = result.model, fingerprint(points), objects_of(data)[0].uns
    values = f"Counts were normalised to a total of {model.target_sum:,g} a cell" + " and logged" * model.log
    if (result.values != "counts").any():
        values = f"The values were {listed(np.unique(result.values))}"
    clusters, layout = (find_stored(data, source, layout=each) for each in (False, True))
    params = {**result.params, "lam": f"{np.median(model.lam):g}"}
    params["batch_key"] = " and ".join(params.pop("batch_columns", [params["batch_key"]]))
    sentences = [
        f"Cells were {'projected onto a reference that was ' * result.projected}integrated by integrative non-negative "
        f"matrix factorisation in scintegrate {__version__} ({_versions('anndata', 'numpy', 'numba')}).",
        f"{values}, and {len(model.genes):,} genes were scaled and factorised ({_settings(params)}).",
        f"Clusters are those of obs[{groupby!r}]."
        if groupby not in (None, clusters)
        else _step(
            "Clusters are Leiden communities",
            "igraph",
            uns[clusters]["params"] if clusters else _NEW_CLUSTERS,
            len(points),
        ),
        f"The layout is that of obsm[{basis!r}]."
        if basis not in (None, layout, layout and embedding_key(layout))
        else _step("The layout is a UMAP", "igraph", uns[layout]["params"] if layout else _NEW_LAYOUT, len(points)),
        f"The picture before integration is a UMAP of the principal components of up to {CELLS_BEFORE:,} cells.",
    ]
    return " ".join(sentences)


def _step(what: str, package: str, params: Mapping[str, Any], n_cells: int) -> str:
    size = (settings := dict(params)).pop("max_cells", n_cells)
    sample = f" of a sample of about {size:,} cells, in which the other cells follow their neighbours"
    return f"{what}{sample if size < n_cells else ''} ({_versions(package)}; {_settings(settings)})."


def _versions(*packages: str) -> str:
    return ", ".join(f"{name} {version(name)}" for name in packages)


def _settings(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sorted(params.items()))
