import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

from scintegrate._synmatch.transport import Transport, ascend, sinkhorn
from scintegrate._synmatch.tuning import TUNING


def weights(rng):
    return rng.dirichlet(np.full(7, 5)), rng.dirichlet(np.full(9, 5))


@pytest.mark.parametrize("relaxation", [np.inf, 0.2])
def test_sinkhorn_equals_pot(relaxation):
    rng = np.random.default_rng(0)
    (a, b), cost, temperature = weights(rng), rng.random((7, 9)), 0.1
    kernel = np.exp(-cost / temperature)
    rows, columns = sinkhorn(kernel, a[:, None], b[:, None], b[:, None], 1 / (1 + temperature / relaxation), 500)
    plan = rows * kernel * columns.T
    if np.isinf(relaxation):
        expected = ot.sinkhorn(a, b, cost, temperature, stopThr=1e-13)
    else:
        expected = ot.sinkhorn_unbalanced(a, b, cost, temperature, relaxation, reg_type="kl", stopThr=1e-13)
    np.testing.assert_allclose(plan / plan.sum(), expected / expected.sum(), atol=1e-9)


def test_ascent_with_fixed_marginals_equals_pot(monkeypatch):
    monkeypatch.setitem(vars(TUNING), "marginal_weight", 1e7)
    monkeypatch.setitem(vars(TUNING), "sinkhorn_steps", 100)
    rng = np.random.default_rng(0)
    (a, b), hint = weights(rng), 0.1 * rng.random((7, 9))
    u, v = (-0.7 * cdist(points, points) for points in (rng.random((7, 2)), rng.random((9, 2))))
    problem = Transport(u, v, a, b, hint)
    plan = ascend(problem, problem.affinity(np.outer(a, b)[None]), 200).plans[0]
    # POT's gradient of the quadratic term is 4 times ours, before its weight of alpha.
    expected = ot.gromov.entropic_fused_gromov_wasserstein(
        -4 * hint, u, v, a, b, epsilon=2 * TUNING.temperature, alpha=0.5, tol=1e-12
    )
    assert np.abs(plan - np.outer(a, b)).max() > 0.01
    np.testing.assert_allclose(plan, expected, atol=1e-6)
