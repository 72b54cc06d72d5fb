"""Our neighbour search beside pynndescent at equal recall, in CPU seconds on one thread, with compilation apart.

    python benchmarks/neighbors.py [--atlas FILE] [--cells 20000 100000]

The points are the default embedding of the file's cells, by obs["batch"], or of simulated ones. "graph" searches the
cells against themselves, and "queries" one half against the other. pynndescent searches harder until its recall is
within 0.002 of ours, and only that last try counts. For queries, its time includes building the graph.
Its first compilation takes minutes.
"""

import argparse
import time

import numpy as np
from common import show
from pynndescent import NNDescent
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits

import scintegrate as si
from scintegrate._numerics.neighbors import nearest

K, CHECKED, TOLERANCE = 15, 1000, 0.002


def cpu_timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def descent_tries(references, queries):
    """Yield the setting, the seconds and the neighbours of ever more thorough searches."""
    options = {"random_state": 0, "n_jobs": 1}
    if queries is None:
        for width in (K, 20, 30, 45):
            seconds, index = cpu_timed(NNDescent, references, n_neighbors=width, **options)
            yield f"n_neighbors={width}", seconds, index.neighbor_graph[0][:, :K]
        return
    building, index = cpu_timed(NNDescent, references, n_neighbors=20, **options)
    index.query(queries[:10], K)  # left out of its time, since each index compiles its own search
    for epsilon in (0.1, 0.15, 0.2, 0.3):
        seconds, (indices, _) = cpu_timed(index.query, queries, K, epsilon)
        yield f"epsilon={epsilon}", building + seconds, indices


def compare(name, references, queries):
    distances = pairwise_distances((references if queries is None else queries)[:CHECKED], references)
    farthest = np.partition(distances, K - 1)[:, [K - 1]]

    def recall(indices):
        return float(np.mean(np.take_along_axis(distances, indices[:CHECKED], 1) <= farthest * (1 + 1e-5)))

    ours, found = cpu_timed(nearest, references, queries, k=K)
    show(f"{name}, ours", seconds=ours, recall=recall(found.indices))
    for setting, seconds, indices in descent_tries(references, queries):
        show(f"{name}, pynndescent {setting}", seconds=seconds, recall=recall(indices), ratio=seconds / ours)
        if recall(indices) >= recall(found.indices) - TOLERANCE:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--atlas")
    parser.add_argument("--cells", type=int, nargs="+", default=[20_000, 100_000])
    args = parser.parse_args()
    adata = si.io.open(args.atlas) if args.atlas else si.datasets.simulate_batches(max(args.cells), n_genes=500)
    si.tl.inmf(adata, "batch")
    points = np.random.default_rng(0).permutation(adata.obsm["X_inmf"])
    with threadpool_limits(1):
        few = points[:20_000]  # on fewer cells, pynndescent leaves some of its kernels uncompiled
        first_calls = (cpu_timed(next, descent_tries(few, queries))[0] for queries in (None, few[:10]))
        show("first calls, with compilation", ours=cpu_timed(nearest, few, k=K)[0], pynndescent=sum(first_calls))
        for n in args.cells:
            compare(f"graph of {n:,}", points[:n], None)
            compare(f"queries of {n // 2:,}", points[: n // 2], points[n // 2 : n])
