"""Time the fit on other storage, many batches, many features and Dask. Linux only. Needs the dask extra, and muon.

    python benchmarks/atlas.py FOLDER

Atlases are grown in FOLDER, as by scaling.py, and take 16 GB.
"""

import argparse
import os
import threading
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
import psutil
import scipy.sparse as sp
from common import in_new_process, run_sections, show, timed, warm
from grow import grow, simulated

import scintegrate as si


def atlas(options, n_cells, n_batches=44, shuffle=False):
    if not (path := options.folder / f"{n_cells}{f'_{n_batches}' * shuffle}.h5ad").exists():
        grow(simulated(), path, n_cells, n_batches, shuffle=shuffle)
    warm(path)
    return path


def storage(options):
    """The call alone, as the median of three."""
    path = atlas(options, 200_000)
    csc, zarr, gzip = (options.folder / name for name in ("csc.h5ad", "csr.zarr", "gzip.h5ad"))
    if not gzip.exists():
        adata = ad.read_h5ad(path)
        si.io.write(ad.AnnData(adata.X.tocsc(), adata.obs, adata.var), csc)
        si.io.write(adata, zarr)
        si.io.write(adata, gzip, compression="gzip")
    inputs = {"CSR": si.io.open(path), "CSC": si.io.open(csc), "zarr": si.io.open(zarr), "gzip": si.io.open(gzip)}
    inputs["dask"] = ad.experimental.read_lazy(path.resolve())
    runs = np.median([[timed(si.tl.inmf, adata, "batch")[0] for adata in inputs.values()] for _ in range(3)], axis=0)
    for name, seconds in zip(inputs, runs, strict=True):
        show(name, seconds=seconds, over_CSR=seconds / runs[0])


def batches(options):
    for name, settings in {"44 sorted batches": (), "1,000 shuffled batches": (1000, True)}.items():
        path = atlas(options, 1_000_000, *settings)
        seconds, peak, _ = in_new_process(f"import scintegrate as si; si.tl.inmf(si.io.open({str(path)!r}), 'batch')")
        show(name, seconds=seconds, GiB=peak)


def peaks(n_cells, n_peaks, per_cell):
    """Cells of five types, each of which favours its own peaks."""
    rng, stride = np.random.default_rng(0), n_peaks // per_cell
    favoured = rng.integers(stride, size=(5, per_cell))[np.arange(n_cells) % 5]
    offsets = np.where(rng.random(favoured.shape) < 0.2, favoured, rng.integers(stride, size=favoured.shape))
    columns = (np.arange(per_cell) * stride + offsets).astype(np.int32).ravel()
    values = np.ones(len(columns), np.float32), columns, np.arange(n_cells + 1) * per_cell
    return ad.AnnData(sp.csr_matrix(values, (n_cells, n_peaks)), {"batch": np.arange(n_cells) * 2 // n_cells})


def lsi(options):
    from muon import atac

    adata = peaks(100_000, 100_000, 1000)
    si.pp.lsi(adata[:2000].copy())
    si.io.write(adata, path := options.folder / "peaks.h5ad")
    show("pp.lsi", backed=timed(si.pp.lsi, si.io.open(path))[0], in_memory=timed(si.pp.lsi, adata)[0])
    show("muon", seconds=timed(atac.pp.tfidf, adata)[0] + timed(atac.tl.lsi, adata)[0])


def arithmetic(options):
    """Time a pass against its multiply-adds: two for each value and factor, and k^2 for each cell and gene."""
    adata, atac = ad.read_h5ad(atlas(options, 100_000)), peaks(20_000, 200_000, 1500)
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


def cluster(options):
    from distributed import Client, LocalCluster

    adata = si.io.open(path := atlas(options, 1_000_000))
    with (
        patch.dict(os.environ),  # Dask sets variables that would slow every later process
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers) as client,
    ):
        for own in (None, client):
            si.tl.inmf(si.io.open(atlas(options, 100_000)), "batch", client=own)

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
    run_sections(parser, [storage, batches, arithmetic, lsi, cluster])
