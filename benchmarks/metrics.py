"""Time metrics.integration against scib-metrics' Benchmarker, on three embeddings and the same metrics.

    python benchmarks/metrics.py prepare atlas.h5ad embedded.h5ad
    python benchmarks/metrics.py ours embedded.h5ad
    python benchmarks/metrics.py benchmarker embedded.h5ad

The atlas holds counts, with obs["batch"] and obs["cell_type"]. Times include imports and compilation.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import scintegrate as si

EMBEDDINGS = ["X_inmf", "X_pca", "X_liger2"]
KEYS = {"batch_key": "batch", "label_key": "cell_type"}
SHARED_METRICS = [
    *("nmi", "ari", "silhouette_label", "clisi", "isolated_label_silhouette"),
    *("graph_connectivity", "ilisi", "kbet", "pcr", "silhouette_batch"),
]


def prepare(options):
    from sklearn.decomposition import PCA

    from scintegrate._annotated.cells import batches_of
    from scintegrate._pipeline.fitted_values import open_expression

    adata = si.io.open(options.path)
    si.tl.inmf(adata, "batch")
    genes = si.get.model(adata).genes
    si.tl.inmf(adata, "batch", flavor="liger2", mask_var=list(genes), key_added="liger2")
    expression = open_expression(adata, batches_of(adata, "batch"), None, None, "inmf")
    chunks = expression.chunks(log=True, columns=adata.var_names.get_indexer(genes))
    logged = sparse.vstack([chunk.to_scipy(len(genes)) for _, chunk in chunks], format="csr")
    sample = np.random.default_rng(0).permutation(adata.n_obs)[:10_000]
    adata.obsm["X_pca"] = PCA(30, random_state=0).fit(logged[sample].toarray()).transform(logged)
    obsm = {key: adata.obsm[key] for key in EMBEDDINGS}
    ad.AnnData(obs=adata.obs[list(KEYS.values())], obsm=obsm).write_h5ad(options.output)


def ours(options):
    adata, start = ad.read_h5ad(options.path), time.perf_counter()
    table = si.metrics.integration(adata, EMBEDDINGS, metrics=SHARED_METRICS, **KEYS)
    print(table.T.round(4), f"{time.perf_counter() - start:.1f} s", sep="\n")


def blas_silhouettes(X, labels, **_):
    """The values of scib-metrics' silhouette_samples, from matrix products."""
    codes = np.unique(np.asarray(labels), return_inverse=True)[1]
    sizes, members = np.bincount(codes), np.eye(codes.max() + 1, dtype=np.float32)[codes]
    X = np.asarray(X - X.mean(axis=0), np.float32)
    squares, ones = (X**2).sum(axis=1), np.ones(len(X), np.float32)
    left, right = np.column_stack([-2 * X, squares, ones]), np.column_stack([X, ones, squares])

    def distance_sums(start):
        total = 0
        for first in range(0, len(X), 1024):
            tile = left[start : start + 256] @ right[first : first + 1024].T
            total += np.sqrt(np.abs(tile, out=tile), out=tile) @ members[first : first + 1024]
        return total

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        sums = np.concatenate(list(pool.map(distance_sums, range(0, len(X), 256))))
    within = sums[np.arange(len(X)), codes] / np.maximum(sizes[codes] - 1, 1)
    between = np.where(members > 0, np.inf, sums / sizes).min(axis=1)
    return np.where(sizes[codes] > 1, (between - within) / np.maximum(within, between), 0)


def benchmarker(options):
    adata, start = ad.read_h5ad(options.path), time.perf_counter()
    from scib_metrics.benchmark import BatchCorrection, Benchmarker, BioConservation
    from scib_metrics.metrics import _isolated_labels, _silhouette

    if options.quick_silhouette:
        _isolated_labels.silhouette_samples = _silhouette.silhouette_samples = blas_silhouettes
    for key in EMBEDDINGS:  # one at a time, so that a run that is cut short still reports
        peer = Benchmarker(
            adata,
            embedding_obsm_keys=[key],
            bio_conservation_metrics=BioConservation(
                nmi_ari_cluster_labels_leiden=True, nmi_ari_cluster_labels_kmeans=False
            ),
            # With these settings BRAS is the batch silhouette.
            batch_correction_metrics=BatchCorrection(
                bras={"metric": "euclidean", "between_cluster_distances": "nearest"}
            ),
            pre_integrated_embedding_obsm_key="X_pca",
            n_jobs=-1,
            progress_bar=False,
            **KEYS,
        )
        peer.benchmark()
        print(peer.get_results(min_max_scale=False).T[key], f"{time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (prepare, ours, benchmarker)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("path")
    parser.add_argument("output", nargs="?")
    parser.add_argument(
        "--quick-silhouette", action="store_true", help="give the Benchmarker equal but much faster silhouettes"
    )
    arguments = parser.parse_args()
    steps[arguments.step](arguments)
