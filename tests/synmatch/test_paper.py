from itertools import product

import mudata as md
import numpy as np
import pytest
from matching_helpers import clusters, from_arrays, partner_rows, run
from scipy.spatial.distance import pdist, squareform

import scintegrate as si
from scintegrate._numerics.threads import thread_pool
from scintegrate._synmatch.greedy import diffusion_similarity, greedy_matching
from scintegrate._synmatch.paper import equal_size_groups


def objective(a, b, edges):
    return sum(np.sqrt(a[i, j] * b[k, m]) for (i, k), (j, m) in product(edges, edges))


def brute_force_greedy(a, b, known):
    def grown(edges):
        while len(edges) < min(len(a), len(b)):
            free = [edge for edge in everything if all(edge[0] != i and edge[1] != k for i, k in edges)]
            edges = [*edges, max(free, key=lambda edge: objective(a, b, [*edges, edge]))]
        return edges

    everything = list(product(range(len(known), len(a)), range(len(known), len(b))))
    return max((grown([*known, edge]) for edge in everything), key=lambda edges: objective(a, b, edges))


@pytest.mark.parametrize(("m", "n", "n_known"), [(6, 6, 0), (5, 8, 0), (8, 5, 0), (7, 7, 2)])
def test_greedy_equals_brute_force(m, n, n_known):
    rng = np.random.default_rng(m * n)
    a, b = (squareform(rng.random(size * (size - 1) // 2)) for size in (m, n))
    known = [(i, i) for i in range(n_known)]
    with thread_pool(2) as pool:
        found = greedy_matching(a, b, n_known, m * n, rng, pool) + n_known
    assert {*known, *map(tuple, found.tolist())} == set(brute_force_greedy(a, b, known))


def test_similarity_follows_the_formula():
    x = np.random.default_rng(0).normal(size=(12, 4))
    distances = squareform(pdist(x, "cosine"))
    weights = 1 - distances / distances.max()
    graph = np.where(weights < np.median(weights), 0, weights) * (1 - np.eye(12))
    expected = np.linalg.inv(np.diag(graph.sum(axis=1) + 0.5) - graph) * (1 - np.eye(12))
    expected = (expected + expected.T) / 2 / expected.max()
    expected[expected < np.quantile(expected, 0.3)] = 0
    np.testing.assert_allclose(diffusion_similarity(x), expected, atol=1e-12)


def test_metacells_are_of_equal_size_and_compact():
    rna = clusters([[101, 100, 100]] * 2, 0)["rna"]
    groups = equal_size_groups(rna.X, 6, np.random.default_rng(0))
    assert sorted(np.bincount(groups)) == [50] * 5 + [51]
    assert rna.obs.groupby(groups)["cell_type"].agg(lambda types: types.value_counts().max()).sum() > 240


@pytest.mark.parametrize("options", [{}, {"link": "centroid"}, {"n_metacells": 20}, {"groupby": "cell_type"}])
def test_variants_match_every_cell_of_the_smaller_side(options):
    angles = np.array([0, 0.7, 2.2])
    centres = 12 * np.column_stack([np.cos(angles), np.sin(angles), np.zeros((3, 3))])
    mdata = clusters([[150, 90, 40], [140, 85, 38]], 0, centres)
    run(mdata, flavor="paper", n_starts=400, **options)
    partners = partner_rows(mdata, "atac", "rna")
    assert len(set(partners) - {-1}) == 263
    same = mdata["rna"].obs["cell_type"].to_numpy()[partners] == mdata["atac"].obs["cell_type"].to_numpy()
    assert same.mean() > 0.7


def test_scgem(real_data):
    mdata = md.read_h5mu(real_data / "matching" / "scgem.h5mu")
    run(mdata, use_rep="X_rep", flavor="paper", n_starts=3000)
    assert si.metrics.matching(mdata, pair_key="pair_id")["foscttm"] < 0.27


def test_too_many_cells_are_refused_at_once():
    with pytest.raises(ValueError, match="up to 20,000 cells"):
        si.tl.synmatch(from_arrays(np.ones((20_001, 2)), np.ones((5, 2))), flavor="paper")
