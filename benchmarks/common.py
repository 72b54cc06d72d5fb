"""What the iNMF benchmarks share: timing, the peers' input, and the outside scorer."""

import importlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import scintegrate as si

_PEAK = "\nprint('peak', open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def in_new_process(code, python=sys.executable, timeout=None, **environment):
    """Return the seconds, the peak resident GiB and the output of a whole Python process."""
    command = [python, "-W", "ignore", "-c", code + _PEAK]
    settings = {"stdout": subprocess.PIPE, "text": True, "check": True, "timeout": timeout}
    seconds, done = timed(subprocess.run, command, env=os.environ | environment, **settings)
    return seconds, int(re.findall(r"peak (\d+)", done.stdout)[-1]) / 2**20, done.stdout.rpartition("peak")[0].strip()


def warm(path):
    with Path(path).open("rb", buffering=0) as file:
        buffer = bytearray(1 << 24)
        while file.readinto(buffer):
            pass


def scorer(folder, name="score_integration"):
    sys.path.insert(0, str(Path(folder) / "tools"))
    return importlib.import_module(name)


def peer_input(adata, model, genes=slice(None)):
    """Return each batch's E as pyplanc takes it: genes x cells, float64, CSC."""
    shares = normalize(sp.csr_matrix(adata.X, dtype=float), "l1")[:, adata.var_names.get_indexer(model.genes[genes])]
    gains = 1 / np.where(model.scale > 0, model.scale, np.inf)[:, genes].astype(float)
    batches = adata.obs["batch"].to_numpy(dtype=str)
    return [
        sp.csc_matrix((shares[batches == name] @ sp.diags(gain)).T)
        for name, gain in zip(model.batches, gains, strict=True)
    ]


def explained_by(matrices, W, Vs, Hs, lam=5):
    """Return the sum of squares less the objective, from a peer's own factors."""
    total = 0.0
    for E, V, H in zip(matrices, Vs, Hs, strict=True):
        H = H if H.shape[0] == E.shape[1] else H.T
        total += 2 * np.vdot(W + V, E @ H) - np.vdot((W + V).T @ (W + V) + lam * V.T @ V, H.T @ H)
    return total


def embed(adata, seed=0, **options):
    return si.tl.inmf(adata, "batch", rng=seed, copy=True, **options).obsm["X_inmf"]


def neighbours(points, queries=None):
    return NearestNeighbors(n_neighbors=15, algorithm="brute").fit(points).kneighbors(queries)[1]


def votes(labels, indices):
    names, codes = np.unique(np.asarray(labels, str), return_inverse=True)
    return names[np.eye(len(names), dtype=np.int8)[codes[indices]].sum(axis=1).argmax(axis=1)]


def own_f1(points, labels, wanted):
    """The F1 of a 15-neighbour vote for one cell type."""
    return f1_score(np.asarray(labels) == wanted, votes(labels, neighbours(points)) == wanted)


def show(name, **figures):
    text = (f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in figures.items())
    print(f"{name}: {', '.join(text)}", flush=True)


def run_sections(parser, sections):
    parser.add_argument("--only", nargs="+", choices=[section.__name__ for section in sections])
    options = parser.parse_args()
    for section in sections:
        if options.only is None or section.__name__ in options.only:
            section(options)
