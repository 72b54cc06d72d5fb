import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from scintegrate._reference.classifier import Classifier, _logistic
from scintegrate._reference.expression import residual_axes
from scintegrate._reference.profiles import _margins
from scintegrate._reference.settings import SETTINGS


def test_the_regression_reaches_its_optimum():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(500, 4)).astype(np.float32)
    labels = (points[:, :3] + rng.gumbel(size=(500, 3))).argmax(axis=1)
    weights, bias = _logistic(points, labels)
    errors = softmax(points @ weights + bias, axis=1) - np.eye(3)[labels]
    assert np.abs(points.T @ errors + SETTINGS.ridge * weights).max() < 0.5  # it starts above 50
    assert np.abs(errors.sum(axis=0)).max() < 0.5


def test_missing_genes_are_replaced_by_their_expectation():
    rng = np.random.default_rng(0)
    axes, factors, noise = rng.normal(size=(12, 3)), rng.normal(size=(12, 4)), rng.uniform(0.5, 2, 12)
    seen, covariance = np.arange(12) % 3 > 0, factors @ factors.T + np.diag(noise)
    found = Classifier(None, axes, None, None, None, factors, noise).axes_for(seen)
    np.testing.assert_allclose(found[seen], np.linalg.solve(covariance[seen][:, seen], covariance[seen] @ axes))
    assert not found[~seen].any()


def test_axes_span_the_variation_within_groups():
    rng = np.random.default_rng(0)
    groups, gain = np.arange(400) % 2, rng.uniform(0.5, 1, 80)
    values = rng.random((400, 2)) @ rng.random((2, 80)) + 5 * rng.random((2, 80))[groups]
    means = np.array([values[groups == group].mean(axis=0) for group in (0, 1)]) * gain
    axes = residual_axes(sparse.csr_array(values), gain, means, np.full(2, 0.5), 2, rng)
    np.testing.assert_allclose(axes @ axes.T, np.cov((values * gain - means[groups]).T, bias=True), atol=1e-3)


@pytest.mark.parametrize("n_labels", [2, 3, 9])
def test_margins_are_over_the_other_labels(n_labels):
    levels = np.random.default_rng(0).integers(0, 6, (n_labels, 200)).astype(float)
    others = [np.quantile(np.delete(levels, own, 0), SETTINGS.marker_quantile, axis=0) for own in range(n_labels)]
    np.testing.assert_allclose(_margins(levels, np.arange(n_labels)), (levels - others).clip(0), atol=1e-9)
