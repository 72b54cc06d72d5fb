"""Time every public function, plot and command, with its peak memory, at a usual size and at ten times that.

    python benchmarks/everything.py b20k.h5ad b200k.h5ad

The two files are atlases of 20,000 and 200,000 cells with obs["batch"] and obs["cell_type"]. Matching and LSI run on
half as many simulated cells. A small run comes first, so that imports and compilation are not timed, except in the
commands. Memory is what a call adds to its process, or a command's whole process. Linux only.
"""

import argparse
import ctypes
import gc
import io
import re
import tempfile
import warnings
from contextlib import chdir, suppress
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from common import in_new_process, timed
from scipy import sparse

import scintegrate as si

_PEAKS, _PEAKS_OF_A_CELL = 100_000, 1000


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


class Table:
    def __init__(self, skipped):
        self.rows, self.skipped = {}, skipped

    def __call__(self, name, *arguments, variant="", **options):
        """Call a public function, or draw a plot to a PNG."""
        if name in self.skipped:
            return None
        space, function = name.split(".")
        function = getattr(getattr(si, space), function)

        def call():
            if space != "pl":
                return function(*arguments, **options)
            function(*arguments, return_fig=True, **options).savefig(io.BytesIO(), format="png")
            return plt.close("all")

        return self.measure(f"{name} {variant}".strip(), call)

    def measure(self, name, call):
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident("VmRSS")
        seconds, result = timed(call)
        self.record(name, seconds, resident("VmHWM") - before)
        return result

    def command(self, *words):
        code = (
            "from contextlib import suppress; from scintegrate.cli import main\n"
            f"with suppress(SystemExit): assert main({list(map(str, words))!r}) == 0"
        )
        self.record(f"scintegrate {words[0]}", *in_new_process(code)[:2])

    def record(self, name, seconds, memory):
        self.rows[name] = seconds, memory
        print(f"{name}: {seconds:.2f} s, {memory:.2f} GiB", flush=True)


def storages(run, adata, path):
    run("io.write", adata, "whole.zarr", variant="zarr")
    run("tl.inmf", si.io.open("whole.zarr"), "batch", variant="zarr")
    run("tl.inmf", ad.experimental.read_lazy(path), "batch", variant="dask")
    names = [f"part{i}.h5ad" for i in range(adata.n_obs // 1000)]
    for start, name in enumerate(names):
        adata[1000 * start : 1000 * (start + 1)].write_h5ad(name)
    run("tl.inmf", run("io.open", names, variant="files of 1,000 cells"), "batch", variant="files of 1,000 cells")
    ad.AnnData(adata.X.tocsc(), adata.obs, adata.var).write_h5ad("by_gene.h5ad")
    run("tl.inmf", si.io.open("by_gene.h5ad"), "batch", variant="backed CSC")


def integration(run, path):
    adata = ad.read_h5ad(path)
    adata.X.indptr = adata.X.indptr.astype(adata.X.indices.dtype)
    run("pp.scale_not_center", ad.AnnData(adata.X, adata.obs), "batch")
    run("tl.inmf", adata, "batch", variant="in memory", key_added="memory")
    storages(run, adata, path)
    adata, query = run("io.open", path), si.io.open(path)
    run("pp.select_genes", query, "batch")
    run("pl.selected_genes", query)
    run("tl.suggest_k", adata, "batch")
    run("pl.suggest_k", adata)
    run("tl.consensus_inmf", adata, "batch")
    run("tl.inmf", adata, "batch", assay_key="batch", variant="8 assays")
    run("tl.inmf", adata, "batch", flavor="liger2", key_added="liger2", variant="liger2")
    for method in ("quantile", "centroid"):
        run("tl.align", adata, method, key="liger2", variant=method)
    run("tl.inmf", adata, "batch")
    run("io.write", adata, "fitted.h5ad")
    run("io.save_model", run("get.model", adata), "model.inmf.h5")
    model, query.obs["new"] = run("io.load_model", "model.inmf.h5"), query.obs["batch"].cat.codes
    run("tl.extend", query, model, batch_key="new")
    run("tl.project", query, model, batch_key="new")
    run("tl.transfer", query, "cell_type", source=adata, variant="labels")
    run("tl.transfer", query, list(model.genes[:20]), source=adata, variant="20 genes")
    run("pl.transfer_confusion", query, "cell_type")
    return adata


def reading(run, adata):
    run("tl.factor_loadings", adata)
    run("tl.score_programs", adata, si.get.factors(adata, kind="expression"))
    run("tl.compare_programs", adata, adata)
    run("get.pseudobulk", adata, ["batch", "cell_type"])
    run("get.factor_names", adata)
    run("pl.factor_usage", adata, 0, "cell_type")
    run("tl.factor_markers", adata)
    run("tl.factor_association", adata, "cell_type")
    for name in ("factors", "usage", "factor_network", "factor_gene_sets", "factor_markers", "factor_summary"):
        run(f"get.{name}", adata)
    run("get.factor_association", adata)
    run("get.corrected", adata, adata.var_names[:100])
    for name in ("convergence", "factor_specificity", "factor_association"):
        run(f"pl.{name}", adata)
    for name in ("composition", "factors_by_cluster", "integration"):
        run(f"pl.{name}", adata, "cell_type")
    run("pl.factor", adata, 0)
    run("metrics.alignment", adata)
    run("metrics.agreement", adata)
    run("metrics.mixing_by_cluster", adata, "cell_type")
    run("pl.by_label", run("metrics.by_label", adata, "cell_type"))
    if (scores := run("metrics.integration", adata, label_key="cell_type")) is not None:
        run("pl.metrics", scores)


def matching(run, n_cells):
    run("datasets.simulate_batches", n_cells)
    run("datasets.simulate_trajectory", n_cells)
    rng, band = np.random.default_rng(0), _PEAKS // _PEAKS_OF_A_CELL
    favoured = rng.integers(band, size=(10, _PEAKS_OF_A_CELL), dtype=np.int32)[rng.integers(10, size=n_cells)]
    peaks = (favoured + rng.geometric(0.05, favoured.shape)) % band + np.arange(0, _PEAKS, band)
    arrays = np.ones(peaks.size, np.float32), peaks.ravel(), np.arange(n_cells + 1) * _PEAKS_OF_A_CELL
    run("pp.lsi", ad.AnnData(sparse.csr_matrix(arrays, (n_cells, _PEAKS))))

    mdata = run("datasets.simulate_modalities", n_cells, n_types=9, rng=5)
    si.io.write(mdata, "cells.h5mu")
    run("tl.synmatch", mdata)
    run("tl.transfer", mdata, "cell_type", source="rna", target="atac", variant="matched")
    for name in ("get.matching", "get.pairs", "get.joint", "pl.confidence", "pl.matching"):
        run(name, mdata)
    run("metrics.matching", mdata, pair_key="pair_id", label_key="cell_type")
    run("pl.neighborhood_overlap", run("metrics.neighborhood_overlap", mdata, pair_key="pair_id"))


def everything(path, skipped, *, warming=False, with_umap=False):
    run = Table(skipped)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        adata = integration(run, path)
        reading(run, adata)
        matching(run, adata.n_obs // 2)
        for name in ("kang_ifnb", "snare_celllines"):
            with suppress(OSError):  # offline, and then listed as not timed
                run(f"datasets.{name}")
        if with_umap:
            run.measure(
                "scanpy: neighbours, UMAP", lambda: (sc.pp.neighbors(adata, use_rep="X_inmf"), sc.tl.umap(adata))
            )
        if not warming:
            run.command("--help")
            run.command("demo")
            run.command("integrate", path, "-b", "batch", "-o", "out.h5ad")
            run.command("match", "cells.h5mu", "-o", "out.h5mu")
    return pd.DataFrame(run.rows, ["s", "GiB"]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("atlases", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--skip", nargs="+", default=[], help="slow functions to leave out, such as pl.integration")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    with tempfile.NamedTemporaryFile(suffix=".h5ad") as small:
        si.io.open(options.atlases[0])[:9000].to_memory().write_h5ad(small.name)
        everything(small.name, options.skip, warming=True, with_umap=not options.skip)
    first = options.atlases[0]
    tables = {
        path.stem: everything(path, options.skip, with_umap=path == first and not options.skip)
        for path in options.atlases
    }
    table = pd.concat(tables, axis=1).sort_index()
    print(table.round(2).to_string())
    public = {f"{space}.{name}" for space in si.__all__ if space.islower() for name in getattr(si, space).__all__}
    print("Not timed:", sorted(name for name in public - {row.split()[0] for row in table.index} if name.islower()))
