import os
import signal

import anndata as ad
import numpy as np
import pytest
from distributed import Client, LocalCluster
from inmf_helpers import embedding, fitted, objective

import scintegrate as si
from scintegrate._blocks import chunks, cluster, probe
from scintegrate._inmf.solve import solver

pytestmark = pytest.mark.usefixtures("small_chunks")
OPTIONS = {"n_top_genes": 120, "minibatch_size": 400}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def path(counts, tmp_path):
    counts.write_h5ad(tmp_path / "a.h5ad")
    return tmp_path / "a.h5ad"


def blocks_held(client):
    def count():
        from scintegrate._blocks.worker import _sessions

        return sum(len(session.blocks) for session in _sessions.values())

    return list(client.run(count).values())


def lazy_halves(path):
    whole, parts = ad.read_h5ad(path), []
    for rows in (slice(400), slice(400, None)):
        whole[rows].copy().write_h5ad(part := path.with_name(f"{rows.stop}.h5ad"))
        parts.append(ad.experimental.read_lazy(part))
    return ad.concat(parts)


OPENERS = {
    "backed": lambda path: ad.read_h5ad(path, backed="r"),
    "in memory": ad.read_h5ad,
    "files": lambda path: si.io.open([path]),
    "lazy concatenation": lazy_halves,
}


@pytest.mark.parametrize("opener", OPENERS)
def test_a_cluster_gives_the_same_answer(client, counts, path, opener):
    adata = OPENERS[opener](path)
    expected = embedding(counts, **OPTIONS)
    np.testing.assert_array_equal(embedding(adata, client=client, **OPTIONS), expected)
    assert blocks_held(client) == [0, 0]


def test_results_come_back_a_few_sections_at_a_time(client, counts, monkeypatch):
    monkeypatch.setattr(cluster, "_SECTIONS_AT_ONCE", 1)
    monkeypatch.setattr(chunks, "_CHUNKS_OF_A_SECTION", 1)
    run, sizes = cluster.ClusterReader._run_on, []
    monkeypatch.setattr(cluster.ClusterReader, "_run_on", lambda *args: (sizes.append(len(args[1])), run(*args))[1])
    expected = embedding(counts.copy(), **OPTIONS)
    np.testing.assert_array_equal(embedding(counts, client=client, **OPTIONS), expected)
    assert sizes[-2:] == [4, 2]


def test_a_matrix_that_was_persisted_on_the_cluster(client, counts, path):
    adata = ad.experimental.read_lazy(path)
    adata.X = client.persist(adata.X.rechunk((200, -1)))
    np.testing.assert_array_equal(embedding(adata, **OPTIONS), embedding(counts, **OPTIONS))
    with pytest.raises(ValueError, match=r"without \.persist"):
        fitted(adata, client=client)


def test_several_assays_on_a_cluster(client, counts):
    expected = embedding(counts.copy(), assay_key="batch", **OPTIONS)
    np.testing.assert_array_equal(embedding(counts, assay_key="batch", client=client, **OPTIONS), expected)


def test_padding_on_a_cluster(client, counts, monkeypatch):
    monkeypatch.setattr(probe, "_WINDOW_CELLS", 1)
    counts.X = counts.X.toarray().astype(np.float32)
    counts.X[:300, :50], counts.X[500:, 200:] = 0, np.nan
    expected = embedding(counts.copy(), **OPTIONS)
    np.testing.assert_array_equal(embedding(counts, client=client, **OPTIONS), expected)
    assert counts.uns["inmf"]["unmeasured"]["table"].sum(axis=1).tolist() == [50, 0, 100]


def test_projection_on_a_cluster(client, counts, path):
    query = si.io.open(path)
    si.tl.project(query, fitted(counts.copy()), client=client)
    si.tl.project(counts, query)
    np.testing.assert_allclose(query.obsm["X_inmf"], counts.obsm["X_inmf"], atol=1e-3)


def test_bad_values_are_reported_from_workers(client, counts):
    counts.X.data[-1] = -1
    with pytest.raises(ValueError, match="negative values, first in row 649"):
        fitted(counts, client=client)
    assert blocks_held(client) == [0, 0]


def test_a_lost_worker_costs_nothing(client, counts, path, monkeypatch):
    expected, solve, held = si.get.model(fitted(counts, **OPTIONS)), solver.solve_specific, []

    def kill_once(problem, *arguments):
        if len(problem.lam) == 3 and not held:
            held.extend(blocks_held(client))
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return solve(problem, *arguments)

    monkeypatch.setattr(solver, "solve_specific", kill_once)
    adata = fitted(si.io.open(path), client=client, **OPTIONS)
    assert min(held) > 0
    assert si.get.model(adata).explained == pytest.approx(expected.explained, rel=1e-3)
    # Factors are sorted by use, and two that are used alike may change places.
    order, H = (expected.W.T @ si.get.model(adata).W).argmax(axis=1), counts.obsm["inmf_H"]
    np.testing.assert_allclose(adata.obsm["inmf_H"][:, order], H, atol=0.05 * H.max())
    counts.obsm["inmf_H"] = adata.obsm["inmf_H"]
    assert objective(counts, si.get.model(adata)) == pytest.approx(expected.objective[-1], rel=2e-3)
    client.wait_for_workers(2)
