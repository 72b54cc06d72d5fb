"""Time one method from a query's counts in memory to its labels, with its reference built beforehand.

python benchmarks/reference_peers.py METHOD REFERENCE.h5ad QUERY.h5ad

benchmarks/reference.py runs this. It imports only the method, so each can have an environment of its own.
"""

import logging
import sys
import time

import anndata as ad
import numpy as np
import scanpy as sc


def logged(adata):
    adata.X = adata.X.astype(np.float32, copy=False)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def scintegrate(reference):
    import scintegrate as si

    si.tl.inmf(reference, "batch")
    model = si.get.model(reference, labels="cell_type")

    def label(query):
        si.tl.project(query, model, batch_key="batch")
        return query.obs["cell_type_transferred"]

    return label


def celltypist(reference):
    import celltypist

    sc.pp.highly_variable_genes(logged(reference), n_top_genes=2000, subset=True)
    model = celltypist.train(reference, "cell_type", check_expression=False, max_iter=100)
    return lambda query: celltypist.annotate(logged(query), model).predicted_labels["predicted_labels"]


def symphonypy(reference):
    import symphonypy as sp

    sc.pp.highly_variable_genes(logged(reference), n_top_genes=2000, batch_key="batch", subset=True)
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 30, zero_center=False)
    sp.pp.harmony_integrate(reference, key="batch", verbose=False)

    def label(query):
        sp.tl.map_embedding(logged(query), reference, key="batch")
        sp.tl.transfer_labels_kNN(query, reference, ["cell_type"])
        return query.obs["cell_type"]

    return label


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    method, reference, query = sys.argv[1], *map(ad.read_h5ad, sys.argv[2:])
    query.X = type(query.X)((query.X.data, query.X.indices, query.X.indptr), query.shape)  # one type of index
    truth = query.obs.pop("cell_type").to_numpy(dtype=str)
    label = {each.__name__: each for each in (scintegrate, celltypist, symphonypy)}[method](reference)
    label(query[:2000].copy())  # whatever compiles or loads on first use
    start = time.perf_counter(), time.process_time()
    called = label(query).to_numpy(dtype=str)
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    print(f"{method}: seconds {wall:.3g}, cpu_seconds {cpu:.3g}, accuracy {np.mean(called == truth):.3f}", flush=True)
