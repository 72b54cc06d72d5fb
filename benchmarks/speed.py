"""Time iNMF beside pyplanc, the LIGER2 authors' C++. Needs `pip install pyplanc==0.0.2`, on Python 3.11.

OPENBLAS_NUM_THREADS=1 python benchmarks/speed.py SHARED ATLAS_200K.h5ad
"""

import argparse
import os
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pyplanc
import scipy.sparse as sp
from common import explained_by, in_new_process, peer_input, run_sections, show, timed

import scintegrate as si

CORES = 2


def with_genes(path):
    adata = ad.read_h5ad(path)
    si.pp.select_genes(adata, "batch", flavor="liger", n_top_genes=2000)
    return adata


def fit(adata, k, seed=0, n_jobs=CORES, **options):
    seconds, _ = timed(si.tl.inmf, adata, "batch", flavor="liger2", n_comps=k, rng=seed, n_jobs=n_jobs, **options)
    return seconds, si.get.model(adata).explained


def report(name, seconds, explained, peer_seconds, peer_explained, **others):
    speedup, percent = peer_seconds / seconds, 100 * explained / peer_explained
    show(name, **others, seconds=seconds, pyplanc=peer_seconds, speedup=speedup, explained_percent=percent)


def compare(name, adata, k, peer_runs):
    fit(adata, k)
    seconds, explained = np.mean([fit(adata, k, seed) for seed in range(3)], axis=0)
    matrices, runs = peer_input(adata, si.get.model(adata)), []
    for _ in range(peer_runs):
        elapsed, result = timed(pyplanc.bppinmf, matrices, k, 5, 30, False, CORES)
        runs.append((elapsed, explained_by(matrices, result.W, result.VList, result.HList)))
    peer_seconds, peer_explained = np.mean(runs, axis=0)
    density = sum(matrix.nnz for matrix in matrices) / adata.n_obs
    report(f"{name}, k={k}", seconds, explained, peer_seconds, peer_explained, values_a_cell=density)


def real(options):
    for name in ("kang_ifnb", "baron_pancreas"):
        adata = ad.read_h5ad(options.shared / "data" / "batches" / f"{name}.h5ad")
        adata = adata[:, adata.var.filter(regex="^in_").all(axis=1)].copy()
        si.pp.select_genes(adata, "batch")
        compare(name, adata, 20, 3)


def first_call(options):
    code = (
        "import time, anndata, scintegrate as si\n"
        f"adata = anndata.read_h5ad({str(options.shared / 'data' / 'batches' / 'kang_ifnb.h5ad')!r})\n"
        "start = time.perf_counter(); si.tl.inmf(adata, 'batch', flavor='liger2', n_comps=%d)\n"
        "print(round(time.perf_counter() - start, 2))"
    )
    with tempfile.TemporaryDirectory() as cache:
        first = in_new_process(code % 20, NUMBA_CACHE_DIR=cache)[2]
        compiled = set(Path(cache).rglob("*.nbc"))
        later = in_new_process(code % 45, NUMBA_CACHE_DIR=cache)[2]
        show(
            "first call",
            seconds=first,
            later_at_k45=later,
            compiled_again=len(set(Path(cache).rglob("*.nbc")) - compiled),
        )


def threads(options):
    adata = with_genes(options.atlas)
    fit(adata, 20)
    for k in (20, 40):
        one, two = np.median([[fit(adata, k, n_jobs=n)[0] for n in (1, 2)] for _ in range(3)], axis=0)
        show(f"threads, k={k}", one=one, two=two, speedup=one / two)


def atlas(options):
    adata = with_genes(options.atlas)
    for k in (20, 40):
        compare("atlas", adata, k, 1)


def online(options):
    adata = with_genes(options.atlas)
    fit(adata, 20)
    seconds, explained = fit(adata, 20, minibatch_size=20_000, max_iter=2, tol=0)
    matrices = peer_input(adata, si.get.model(adata))
    peer_seconds, result = timed(pyplanc.oinmf, matrices, 20, CORES)
    peer = explained_by(matrices, result.W, result.VList, result.HList)
    report("online", seconds, explained, peer_seconds, peer)


def unshared(options):
    """Every other batch loses 500 of the 2,000 genes, which leaves those unshared in the rest."""
    adata = with_genes(options.atlas)
    names, genes = adata.obs["batch"].cat.categories, adata.var_names[adata.var["highly_variable"]]
    measured = dict.fromkeys(names[1::2], adata.var_names.difference(genes[::4]))
    fit(adata, 20)
    seconds, explained = fit(adata, 20, measured=measured)
    model = si.get.model(adata)
    common, own = peer_input(adata, model, model.shared), peer_input(adata, model, ~model.shared)
    which = [-1 if batch % 2 else batch // 2 for batch in range(len(names))]
    peer_seconds, result = timed(pyplanc.uinmf, common, own[::2], which, 20, CORES, np.full(len(names), 5.0), 30)
    peer = 0.0
    for batch, (V, H) in enumerate(zip(result.VList, result.HList, strict=True)):
        U = np.zeros((own[batch].shape[0], 20)) if batch % 2 else result.UList[which[batch]]
        peer += explained_by(
            [sp.vstack([common[batch], own[batch]])], np.vstack([result.W, 0 * U]), [np.vstack([V, U])], [H]
        )
    report("unshared", seconds, explained, peer_seconds, peer)


def consensus(options):
    adata = ad.read_h5ad(options.shared / "data" / "batches" / "kang_ifnb.h5ad")
    for function in (si.tl.inmf, si.tl.consensus_inmf):
        factors = []
        for seed in range(3):
            seconds, _ = timed(function, adata, "batch", flavor="liger2", rng=seed)
            W = si.get.model(adata).W
            factors.append(W / np.linalg.norm(W, axis=0))
        agreement = np.mean([(factors[a].T @ factors[b]).max(axis=1) for a in range(3) for b in range(3) if a != b])
        show(function.__name__, seconds=seconds, cosine_between_seeds=float(agreement))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="folder with data/ and tools/")
    parser.add_argument("atlas", type=Path)
    # pyplanc threads over OpenMP, and a threaded BLAS inside that would only slow it down.
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        parser.error("set OPENBLAS_NUM_THREADS=1")
    run_sections(parser, [real, first_call, threads, consensus, atlas, online, unshared])
