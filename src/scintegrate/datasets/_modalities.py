"""Two simulated modalities that share no features, with known truth."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from numpy.typing import ArrayLike

from .._annotated.checks import Seed, check_count, check_fits, check_non_negative
from .._annotated.modalities import as_mudata

_STATE_AXES = 8


def simulate_modalities(
    n_cells: int | tuple[int, int] = 1000,
    *,
    n_features: tuple[int, int] = (30, 20),
    n_types: int = 6,
    composition: ArrayLike | None = None,
    noise: float = 0.3,
    rng: Seed = 0,
) -> MuData:
    """Simulate two modalities, `"rna"` and `"atac"`, as different noisy readings of one hidden cell state.

    Cell types branch from each other, and each varies along a gradient of its own. A modality stretches the state's
    axes, mixes them into its features and saturates them. The features are like principal components, not counts.

    Parameters
    ----------
    n_cells
        One number gives a co-assay: the same cells in both modalities, in different orders. Two numbers give
        different cells.
    n_features
        For each modality.
    n_types
        The number of cell types. `composition` sets its own.
    composition
        Each type's share, as one row for both modalities, or one row for each, which gives different cells. A share
        may be 0. By default the mixture is uneven.
    noise
        The standard deviation of the noise, relative to that of the signal.
    rng
        A seed or a generator.

    Returns
    -------
    In each modality: the features in `X`, `obs["cell_type"]`, `obs["pair_id"]`, which is equal for the two readings
    of one cell, and the hidden `obsm["true_state"]`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities((500, 200))
    >>> mdata["atac"].shape
    (200, 20)
    """
    sizes = np.broadcast_to(n_cells, 2).tolist()
    for name, values in {"n_cells": sizes, "n_features": n_features, "n_types": [n_types]}.items():
        for value in values:
            check_count(name, value)
    check_fits(12.0 * np.dot(sizes, np.add(n_features, 30.0)), "The modalities", "Lower n_cells or n_features.")
    check_non_negative("noise", noise)
    shares = 0.7 ** np.arange(n_types) if composition is None else np.asarray(composition, float)
    if shares.shape[:-1] not in ((), (2,)) or not (shares >= 0).all() or not shares.sum(axis=-1).all():
        raise ValueError("composition must be one row of non-negative shares, or one for each of the two modalities.")
    co_assay = np.ndim(n_cells) == 0 and shares.ndim == 1
    n_types, generator = shares.shape[-1], np.random.default_rng(rng)

    centres = generator.normal(size=(n_types, _STATE_AXES))
    for child in range(2, n_types):
        centres[child] = 0.7 * (centres[generator.integers(child)] + centres[child])
    centres -= centres.mean(axis=0)
    gradients = 0.2 * generator.normal(size=centres.shape)
    types = state = np.empty(0)
    modalities = {}
    for i, name in enumerate(("rna", "atac")):
        if i == 0 or not co_assay:
            own = np.broadcast_to(shares, (2, n_types))[i]
            types = generator.choice(n_types, sizes[i], p=own / own.sum())
            state = centres[types] + generator.exponential(size=(sizes[i], 1)) * gradients[types]
            state = (state + 0.15 * generator.normal(size=state.shape)).astype(np.float32)
        order = generator.permutation(sizes[i])
        obs = pd.DataFrame(index=[f"{name}_cell_{cell}" for cell in range(sizes[i])])
        obs["cell_type"] = pd.Categorical.from_codes(types[order], [f"type_{code}" for code in range(n_types)])
        obs["pair_id"] = order + (0 if co_assay else i * sizes[0])
        var = pd.DataFrame(index=[f"{name}_{feature}" for feature in range(n_features[i])])
        x = _reading(state[order], n_features[i], noise, generator)
        modalities[name] = AnnData(x, obs=obs, var=var, obsm={"true_state": state[order]})
    return as_mudata(modalities)


def _reading(state: np.ndarray, n_features: int, noise: float, rng: np.random.Generator) -> np.ndarray:
    mixing = np.linalg.qr(rng.normal(size=(max(n_features, _STATE_AXES), _STATE_AXES)))[0][:n_features]
    x = state @ (mixing * rng.uniform(0.75, 1.25, _STATE_AXES)).T.astype(np.float32)
    x /= 2 * x.std() or 1
    np.tanh(x, out=x)
    x += noise * x.std() * rng.standard_normal(x.shape, np.float32)
    return x
