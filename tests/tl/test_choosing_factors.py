import numpy as np
import pytest
from inmf_helpers import FLAVORS, objective

import scintegrate as si
from scintegrate._blocks.reader import Reader
from scintegrate._inmf.analysis.consensus import agree


@pytest.fixture
def decodings(monkeypatch):
    calls, cells = [], Reader.cells
    monkeypatch.setattr(Reader, "cells", lambda *arguments: (calls.append(1), cells(*arguments))[1])
    return calls


@pytest.mark.parametrize("flavor", FLAVORS)
def test_consensus_is_a_fit_with_stabilities(counts, decodings, flavor):
    si.tl.consensus_inmf(counts, "batch", n_comps=20, n_starts=5, flavor=flavor)
    model = si.get.model(counts)
    assert len(decodings) == 1
    assert model.W.any(axis=0).sum() == 20
    assert objective(counts) == pytest.approx(model.objective[-1], rel=1e-5)
    assert model.stability.max() > 0.95
    assert model.stability.min() < model.stability.max() - 0.05


def test_a_factor_of_one_start_is_outvoted():
    true = np.eye(6, dtype=np.float32)
    runs = np.array([true[:, [0, 1, 5]], true[:, [2, 0, 1]], true[:, [1, 2, 0]], true[:, [0, 2, 1]]])
    factors, stability = agree(runs)
    assert dict(zip(factors.argmax(axis=0), stability, strict=True)) == {0: 1, 1: 1, 2: 0.75}


@pytest.mark.parametrize("rank", [3, 8])
def test_suggest_k_finds_a_planted_rank(decodings, rank):
    adata = si.datasets.simulate_batches(1500, n_genes=500, n_types=rank)
    assert si.tl.suggest_k(adata, "batch", candidates=range(2, 13)) == rank == adata.uns["suggest_k"]["n_comps"]
    assert len(decodings) == 1
    with pytest.warns(UserWarning, match="still falling"):
        si.tl.suggest_k(adata, "batch", candidates=[1, 2])
