"""Clusters and a layout beside Leiden and UMAP on the graph of all cells, in the same embedding.

    python benchmarks/overview.py ATLAS.h5ad --rare TYPE

The atlas is from grow.py. The type that --rare names is first cut down to 0.1% of the cells.
"""

import argparse
import time

import numpy as np
import scanpy as sc
from anndata import AnnData
from common import show, timed, votes
from scipy.spatial import KDTree
from sklearn.metrics import f1_score, normalized_mutual_info_score

import scintegrate as si


def plane_vote(layout, labels):
    judged = np.arange(0, len(labels), 10)
    return float(np.mean(votes(labels, KDTree(layout).query(layout[judged], 16)[1][:, 1:]) == labels[judged]))


def quality(options):
    si.tl.inmf(adata := si.io.open(options.atlas), "batch")
    points, labels = adata.obsm["X_inmf"], adata.obs["cell_type"].to_numpy(str)
    rare = options.rare
    others, own = np.flatnonzero(labels != rare), np.random.default_rng(0).permutation(np.flatnonzero(labels == rare))
    rows = np.sort(np.append(others, own[: len(others) // 999]))
    cells, labels = AnnData(obs=adata.obs.iloc[rows][[]], obsm={"X_inmf": points[rows]}), labels[rows]

    def report(name, start):
        clusters = cells.obs["leiden"].to_numpy()
        best = max(f1_score(labels == rare, clusters == each) for each in np.unique(clusters[labels == rare]))
        nmi, vote = normalized_mutual_info_score(labels, clusters), plane_vote(cells.obsm["X_umap"], labels)
        show(
            name,
            clusters=len(set(clusters)),
            nmi=nmi,
            **{f"F1 of {rare}": best},
            vote=vote,
            cpu=time.process_time() - start,
        )

    for seed in range(options.seeds):
        start = time.process_time()
        si.tl.cluster(cells, rng=seed)
        si.tl.layout(cells, rng=seed)
        report(f"scintegrate, seed {seed}", start)
    show(
        "seconds for resolutions",
        one=timed(si.tl.cluster, cells)[0],
        five=timed(si.tl.cluster, cells, [0.2, 0.5, 1, 2, 3])[0],
    )
    start = time.process_time()
    sc.pp.neighbors(cells, use_rep="X_inmf")
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    sc.tl.umap(cells)
    report("scanpy, on all cells", start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("atlas")
    parser.add_argument("--rare", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    quality(parser.parse_args())
