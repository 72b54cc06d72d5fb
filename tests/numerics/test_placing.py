import numpy as np

from scintegrate._numerics.layout import SampleIndex, place_in_layout, representative_sample
from scintegrate._numerics.neighbors import nearest
from scintegrate._numerics.threads import SERIAL


def test_a_sample_keeps_a_rare_population():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(10_000, 5)).astype(np.float32)
    points[:10] += 30
    rows = representative_sample(points, 1000, rng)
    assert 900 < len(rows) <= 1000
    assert (rows < 10).sum() >= 7


def test_the_index_finds_most_neighbours():
    sample, points = np.split(np.random.default_rng(0).normal(size=(5000, 5)).astype(np.float32), [4000])
    found, exact = SampleIndex(sample, 8).neighbors(points, SERIAL), nearest(sample, points, k=8)
    assert (found.indices[:, :, None] == exact.indices[:, None]).any(axis=2).mean() > 0.9


def test_no_cell_is_placed_between_islands():
    sample = np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
    layout = np.hstack([sample + 10 * np.sign(sample), sample])
    placed = place_in_layout(sample, layout, points := np.linspace(-0.9, 0.9, 999, dtype=np.float32)[:, None])
    assert np.abs(placed[:, 0]).min() >= 10
    np.testing.assert_allclose(placed[:, 1], points[:, 0], atol=0.05)
