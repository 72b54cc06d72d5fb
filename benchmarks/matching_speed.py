"""Time and peak memory of matching, and of the steps around it, on simulated cells.

    python benchmarks/matching_speed.py [--cells 10000 100000 1000000] [--neighbors] [--counts protein]

Each size runs in a process of its own, after a small call that loads the compiled kernels. The peak is that of the
whole process, with its input, when tl.synmatch returns.
"""

import argparse
import resource
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import mudata as md
import numpy as np
import pandas as pd
from common import timed

import scintegrate as si
from scintegrate._numerics.neighbors import nearest


def seconds(function, *args, **options):
    return timed(function, *args, **options)[0]


def matching(n_cells):
    warnings.simplefilter("ignore")
    si.tl.synmatch(si.datasets.simulate_modalities(100))
    mdata = si.datasets.simulate_modalities(n_cells, n_features=(50, 50), n_types=8)
    row = {"cells": n_cells, "synmatch": seconds(si.tl.synmatch, mdata)}
    row["peak GiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row["transfer"] = seconds(si.tl.transfer, mdata, "cell_type", source="rna", target="atac")
    row |= {"pairs": seconds(si.get.pairs, mdata), "joint": seconds(si.get.joint, mdata)}
    obs = mdata["atac"].obs
    scores = si.metrics.matching(mdata, pair_key="pair_id", max_cells=500)[["foscttm", "matched"]].to_dict()
    return row | scores | {"accuracy": np.mean(obs["cell_type_transferred"] == obs["cell_type"])}


def write_counts(other, n_cells, path):
    si.io.write(si.datasets.simulate_counts(n_cells, ("rna", other)), path)


def from_counts(other, n_cells, path):
    """Time the call from a file of counts with links, and then by shape alone on its representations."""
    warnings.simplefilter("ignore")
    for links in ("auto", None):
        si.tl.synmatch(si.datasets.simulate_counts(100, ("rna", other)), links=links)
    mdata = md.read_h5mu(path, backed=True)
    row = {"cells": n_cells, "from counts, with links": seconds(si.tl.synmatch, mdata)}
    row["peak GiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    si.tl.transfer(mdata, "cell_type", source="rna")
    row["accuracy"] = np.mean(mdata[other].obs["cell_type_transferred"].astype(str) == mdata[other].obs["cell_type"])
    return row | {"represented, without links": seconds(si.tl.synmatch, mdata, use_rep="synmatch_rep", links=None)}


def neighbors(n_cells=210_000):
    """Check the search that large inputs get against the exact one."""
    x = si.datasets.simulate_modalities(n_cells)["atac"].X
    exact = nearest(x, x[:500], k=15).indices
    for name, queries in {"itself": None, "queries": x}.items():
        elapsed, found = timed(nearest, x, queries, k=15)
        recall = (found.indices[:500, :, None] == exact[:, None]).any(axis=1).mean()
        print(f"{n_cells:,} cells against {name}: recall {recall:.3f} in {elapsed:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--neighbors", action="store_true", help="also check the approximate neighbour search")
    parser.add_argument("--counts", choices=["protein", "atac"], help="match raw counts of RNA and this, with links")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [] if args.counts else list(pool.map(matching, args.cells))
        for n_cells in args.cells if args.counts else ():
            with tempfile.TemporaryDirectory() as folder:
                for step in (write_counts, from_counts):
                    row = pool.submit(step, args.counts, n_cells, f"{folder}/counts.h5mu").result()
            rows.append(row)
    print(pd.DataFrame(rows).round(3).to_string(index=False))
    if args.neighbors:
        neighbors()
