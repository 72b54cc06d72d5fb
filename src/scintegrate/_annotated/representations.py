"""The representation in which a modality's cells are compared: found, or computed, and corrected for batches."""

import logging
from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from .._inmf.anchored.anchors import apply_anchors, find_anchors
from .._inmf.anchored.parameters import Parameters
from .._numerics.neighbors import unit_rows
from .._numerics.threads import Pool
from .._synmatch.representation import latent_semantics, principal_components
from .._synmatch.tuning import TUNING
from .batches import as_batches, batch_labels
from .checks import check_key, listed
from .embeddings import read_embedding
from .features.values import FEW_FEATURES, Features

logger = logging.getLogger("scintegrate")

LSI_KEY = "X_lsi"
MAX_FEATURES = 10_000
_USUAL_KEYS = (LSI_KEY, "X_pca")
_MANY_PEAKS = 70_000  # more than any genome has genes


@dataclass(frozen=True)
class Representation:
    """The values, their `obsm` key or "X" unless they are new, and each cell's batch if they were corrected."""

    values: np.ndarray
    key: str | None
    batches: np.ndarray | None = None


def stored_representation(adata: AnnData, name: str, key: str) -> np.ndarray:
    """Return the finite, dense values of an `obsm` key, or of the modality's own matrix for "X"."""
    stored = adata.X if key == "X" else adata.obsm.get(key, np.ones((1, 1)))
    if not 0 < (width := 0 if stored is None else int(np.prod(stored.shape[1:]))) <= MAX_FEATURES:
        raise ValueError(
            f"{key} of {name!r} has {width} features, and matching takes 1 to {MAX_FEATURES:,}. Leave use_rep out to "
            "have a representation computed."
        )
    return read_embedding(adata, key, f"mdata[{name!r}]")


def represent(
    adata: AnnData,
    name: str,
    key: str | None,
    layer: str | None,
    batch_key: str | None,
    rng: np.random.Generator,
    pool: Pool,
) -> Representation:
    """Return the representation that `key` names, or else the usual one."""
    if isinstance(batch_key, str):
        check_key(
            batch_key, adata.obs.columns, f"mdata[{name!r}].obs (batch_key may be a mapping, for some modalities)"
        )
    batches = None if batch_key is None else as_batches(batch_labels(adata, batch_key))
    key = key or next((key for key in _USUAL_KEYS if key in adata.obsm), None)
    if key is None:
        if not adata.n_vars or (layer is None and adata.X is None):
            raise ValueError(f"Modality {name!r} has no X. Pass layer, or use_rep: its obsm has {listed(adata.obsm)}.")
        features = Features.of(adata, name, layer)
        reduced = len(features.names) > (TUNING.few_features if features.are_counts else FEW_FEATURES)
        key = None if reduced or layer is not None else "X"
    if key is None:
        values = _computed(features, rng, pool)
    else:
        logger.info("Using %s of modality %r.", key, name)
        values = stored_representation(adata, name, key)
    if batches is None or len(batches) == 1:
        return Representation(values, key)
    logger.info("Correcting %d batches within %r.", len(batches), name)
    return Representation(_corrected(values, batches.codes, rng, pool), None, batches.codes)


def _computed(features: Features, rng: np.random.Generator, pool: Pool) -> np.ndarray:
    by_lsi = features.are_counts and (features.kind == "peaks" or len(features.names) > _MANY_PEAKS)
    read = features.read if by_lsi else features.normalised
    most = min(TUNING.reduced_cells, int(TUNING.reduced_values / features.values_per_cell))
    sample = list(pool.map(read, features.bands(-(-features.matrix.shape[0] // most))))
    if not any(abs(band).sum() for band in sample):
        raise ValueError(f"Modality {features.modality!r} holds only zeros.")
    reduce = latent_semantics(sample, rng, pool) if by_lsi else principal_components(sample, rng)
    del sample
    method = "LSI" if by_lsi else f"PCA (normalisation: {features.normalisation})"
    logger.info("Computing a %s of the %s of %r.", method, features.kind, features.modality)
    return np.concatenate(list(pool.map(lambda band: reduce(read(band)), features.bands())), dtype=np.float32)


def _corrected(values: np.ndarray, batches: np.ndarray, rng: np.random.Generator, pool: Pool) -> np.ndarray:
    """Align the batches as `tl.inmf` does, whose widths are for a median cell of length 1."""
    directed = values.shape[1] > TUNING.few_features
    points = (unit_rows(values) if directed else values).astype(np.float32)
    points -= (centre := points.mean(axis=0, dtype=np.float64))
    points /= (length := float(np.median(np.linalg.norm(points, axis=1))) or 1)
    apply_anchors(points, batches, find_anchors(points, batches, Parameters(), rng, pool), Parameters(), pool)
    points *= length
    points += centre
    points[directed & ~values.any(axis=1)] = 0
    return points
