"""Time whole processes on large files. Linux only. Needs harmonypy and the dask extra.

    python benchmarks/atlas.py FOLDER

FOLDER holds atlases from make_atlas.py: a200k.h5ad, a1m.h5ad, a1m_gz.h5ad (--compression gzip), a1m_1000.h5ad
(--batches 1000) and a4m.h5ad. With the shuffled copy that this makes and removes, they take 46 GB.
"""

import argparse
import os
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
import psutil
import scipy.sparse as sp
from common import evict, in_new_process, neighbours, run_sections, show, timed, votes, warm

import scintegrate as si
from scintegrate._blocks.reader import Reader
from scintegrate._inmf.anchored import embedding
from scintegrate._inmf.stages import Factorised
from scintegrate._pipeline import integrate

FIT = """
import logging, sys, anndata, scintegrate as si
logging.getLogger("scintegrate").setLevel(logging.INFO)
logging.getLogger("scintegrate").addHandler(handler := logging.StreamHandler(sys.stdout))
handler.addFilter(lambda record: "scratch" in record.msg)
adata = anndata.read_h5ad({path!r}, backed="r")
si.tl.inmf(adata, "batch", {options})
print(len(adata.uns["inmf"]["objective"]), "passes")
{after}
"""
HARMONY = """
import harmonypy, scanpy as sc
adata = sc.read_h5ad({path!r})
sc.pp.normalize_total(adata, target_sum=1e4)
sc.pp.log1p(adata)
adata.X.indptr = adata.X.indptr.astype(adata.X.indices.dtype)
sc.pp.highly_variable_genes(adata, n_top_genes=2000, batch_key="batch", subset=True)
sc.pp.scale(adata, zero_center=False, max_value=10)
sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False)
"""


def fit(name, path, options="", prepare=warm, after=""):
    prepare(path)
    seconds, peak, output = in_new_process(FIT.format(path=str(path), options=options, after=after))
    show(name, seconds=seconds, GiB=peak, said=output.replace("\n", " "))


def million(options):
    path = options.folder / "a1m.h5ad"
    in_new_process(FIT.format(path=str(options.folder / "a200k.h5ad"), options="", after=""))  # compiles
    for flavor in ("liger2", "anchored"):
        fit(flavor, path, f"flavor={flavor!r}")
    seconds, peak, _ = in_new_process(HARMONY.format(path=str(path)))
    show("scanpy + harmonypy", seconds=seconds, GiB=peak)


def cold(options):
    fit("1M, cold, liger2", options.folder / "a1m.h5ad", "flavor='liger2'", evict)
    fit("1M, cold", options.folder / "a1m.h5ad", prepare=evict)


def four_million(options):
    ends = options.folder / "ends.npz"
    keep = "import numpy; rows = numpy.r_[:20000, -20000:0]; "
    keep += f"numpy.savez({str(ends)!r}, adata.obsm['X_inmf'][rows], adata.obs['cell_type'].cat.codes.to_numpy()[rows])"
    fit("4M, cold", options.folder / "a4m.h5ad", prepare=evict, after=keep)
    points, types = np.load(ends).values()
    ends.unlink()
    for name, rows in (("first", slice(20000)), ("last", slice(20000, None))):
        show(
            f"4M, {name} cells",
            vote_accuracy=np.mean(votes(types[rows], neighbours(points[rows])) == types[rows].astype(str)),
        )


def gzip(options):
    fit("gzip", path := options.folder / "a1m_gz.h5ad")
    code = f"import h5py; X = h5py.File({str(path)!r})['X']; [X[name][:].size for name in X]"
    show("one h5py read", seconds=in_new_process(code)[0])


def batches(options):
    fit("1,000 batches", options.folder / "a1m_1000.h5ad")
    shuffled = options.folder / "shuffled.h5ad"
    try:
        in_new_process(
            f"import anndata, numpy; a = anndata.read_h5ad({str(options.folder / 'a1m_1000.h5ad')!r})\n"
            "a.X.indptr = a.X.indptr.astype(a.X.indices.dtype)\n"
            "rows = numpy.random.default_rng(0).permutation(a.n_obs)\n"
            f"anndata.AnnData(a.X[rows], a.obs.iloc[rows], a.var).write_h5ad({str(shuffled)!r})"
        )
        fit("1,000 batches, shuffled", shuffled)
    finally:
        shuffled.unlink(missing_ok=True)


def limit(options):
    base = in_new_process(
        f"import anndata, scintegrate.tl; a = anndata.read_h5ad({str(options.folder / 'a1m.h5ad')!r}, backed='r')"
    )
    show("before the call", GiB=base[1])
    fit("memory_limit 1GiB", options.folder / "a1m.h5ad", "memory_limit='1GiB'")


def arithmetic(options):
    """Time a pass against its multiply-adds: two for each value and factor, and k^2 for each cell and gene."""
    adata = ad.read_h5ad(options.folder / "a200k.h5ad", backed="r")[:100_000].to_memory()
    rng, per_cell = np.random.default_rng(0), 1500
    peaks = (np.arange(per_cell) * 133 + rng.integers(133, size=(20_000, per_cell))).astype(np.int32).ravel()
    matrix = sp.csr_matrix((np.ones(len(peaks), np.float32), peaks, np.arange(20_001) * per_cell), (20_000, 200_000))
    atac = ad.AnnData(matrix, {"batch": np.arange(20_000) // 10_000})
    for data, n_genes, k in ((adata, 2000, 30), (adata, 10_000, 30), (adata, 2000, 100), (atac, 200_000, 30)):
        si.pp.select_genes(data, "batch", flavor="liger", n_top_genes=n_genes)
        settings = {"flavor": "liger2", "n_comps": k, "tol": 0}
        si.tl.inmf(data, "batch", max_iter=1, minibatch_size=2000, **settings)
        model = si.get.model(data)
        short, long = (timed(si.tl.inmf, data, "batch", init=model, max_iter=n, **settings)[0] for n in (2, 7))
        values = data.X.getnnz(axis=0)[data.var["highly_variable"]].sum()
        work = 2 * values * k + (data.n_obs + len(model.batches) * n_genes) * k**2
        show(
            f"{n_genes} features, k={k}",
            pass_seconds=(long - short) / 5,
            picoseconds_a_multiply_add=2e11 * (long - short) / work,
        )


def costs(options):
    """Time the stages of one fit."""
    stages = {
        Reader: ["moments", "cells"],
        integrate: ["sample_start", "converge"],
        Factorised: ["collect"],
        embedding: ["_find_axes", "apply_coordinates", "find_anchors", "estimate_shifts", "apply_anchors"],
    }
    seconds = {}

    def timing(function):
        def call(*arguments, **settings):
            seconds[function.__name__], result = timed(function, *arguments, **settings)
            return result

        return call

    with ExitStack() as stack:
        for owner, names in stages.items():
            for name in names:
                stack.enter_context(patch.object(owner, name, timing(getattr(owner, name))))
        for name in ("a200k", "a1m", "a1m_1000"):
            warm(path := options.folder / f"{name}.h5ad")
            si.tl.inmf(adata := si.io.open(path), "batch")
            show(name, passes=len(si.get.model(adata).objective), **seconds)


def cluster(options):
    from distributed import Client, LocalCluster

    warm(path := options.folder / "a1m.h5ad")
    adata = si.io.open(path)
    with (
        patch.dict(os.environ),  # Dask sets variables that would slow every later process
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers) as client,
    ):
        for own in (None, client):
            si.tl.inmf(si.io.open(options.folder / "a200k.h5ad"), "batch", client=own)

        def fit_warm(**settings):
            warm(path)
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            seconds, _ = timed(si.tl.inmf, adata, "batch", **settings)
            return seconds, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

        few, more = (fit_warm(client=client, max_iter=passes, tol=0)[1] for passes in (1, 6))
        show("traffic", MB_a_pass=(more - few) / 5e6, MB_once=(few - (more - few) / 5) / 1e6)
        runs = [(fit_warm(n_jobs=2, key_added="local")[0], fit_warm(client=client)[0]) for _ in range(3)]
        local, remote = np.median(runs, axis=0)
        difference = float(np.abs(adata.obsm["X_inmf"] - adata.obsm["X_local"]).max())
        show("dask", threads=local, workers=remote, ratio=remote / local, largest_difference=difference)
        threading.Timer(0.7 * remote, os.kill, [next(iter(client.run(os.getpid).values())), 9]).start()
        seconds, _ = timed(si.tl.inmf, adata, "batch", client=client)
        show(
            "worker killed",
            seconds=seconds,
            explained_ratio=f"{si.get.model(adata).explained / si.get.model(adata, 'local').explained:.6f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    run_sections(parser, [million, limit, costs, cluster, arithmetic, batches, gzip, cold, four_million])
