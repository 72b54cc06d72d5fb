"""Score labels from a reference, and time them.

python benchmarks/reference.py SHARED --only scores other_tasks far
python benchmarks/reference.py SHARED --only large --atlas MILLION.h5ad
python benchmarks/reference.py SHARED --only peers --atlas HUNDRED_THOUSAND.h5ad --peers PYTHON

The atlases are from grow.py on kang_ifnb. PYTHON is an interpreter with celltypist and symphonypy.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import numpy as np
from common import in_new_process, run_sections, scorer, show, warm

import scintegrate as si
from scintegrate._pipeline import reference as building

TASKS = ["baron_pancreas", "kang_ifnb", "pbmc_protocols", "vangalen_aml"]
OTHER_TASKS = ["cellbench_lines", "tal1_chimera", "onek1k_donors"]


def path(options, task):
    return options.shared / "data" / "batches" / f"{task}.h5ad"


def right(query):
    return query.obs["cell_type_transferred"].to_numpy(dtype=str) == query.obs["cell_type"].to_numpy(dtype=str)


def calibration_error(confidence, correct):
    """The expected calibration error, in ten bins of equal width."""
    return np.abs(np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - correct)).sum() / len(correct)


def report(options, tasks, foreign=()):
    tool, wholes = scorer(options.shared, "score_mapping"), []
    table = tool.compare([path(options, task) for task in tasks], options.methods, foreign)
    print(table.sort_index().round(3).to_string())
    print(table.groupby(["scenario", "method"]).mean().round(3).to_string(), flush=True)
    for adata in (tool.load(path(options, task)) for task in tasks):
        for batch in adata.obs["batch"].value_counts().index[:2]:
            query = adata[own := adata.obs["batch"] == batch].copy()
            called, confidence = tool.default(adata[~own])(query)
            wholes.append((confidence[called != "unknown"], right(query)[called != "unknown"]))
    confidence, correct = map(np.concatenate, zip(*wholes, strict=True))
    show(
        "calibration of whole queries",
        pooled=calibration_error(confidence, correct),
        mean_of_queries=np.mean([calibration_error(*each) for each in wholes]),
        right_at_090=correct[np.abs(confidence - 0.9) < 0.025].mean(),
    )


def scores(options):
    ends = [path(options, task) for task in TASKS[:2]]
    report(options, TASKS, [ends, ends[::-1]])


def other_tasks(options):
    report(options, OTHER_TASKS)


def far(options):
    """Whole queries from a protocol, species or condition that the reference has not seen, without their batches."""
    tool = scorer(options.shared, "score_mapping")
    blood, pancreas = (tool.load(path(options, task)) for task in ("pbmc_protocols", "baron_pancreas"))
    blood, kang = blood[blood.obs["cell_type"] != "Progenitor"], ad.read_h5ad(path(options, "kang_ifnb"))
    stimulated = kang.obs["batch"] == "stim"
    kang.obs = kang.obs.assign(batch=kang.obs["sample"])[["batch", "cell_type"]].astype(str)
    for name, adata, own in [
        ("three protocols on the two of 10x", blood, ~blood.obs["batch"].str.startswith("10x")),
        ("TEA-seq on the other protocols", blood, blood.obs["batch"] == "tea_seq"),
        ("mice on humans", pancreas, pancreas.obs["batch"].str.startswith("mouse")),
        ("humans on mice", pancreas, pancreas.obs["batch"].str.startswith("human")),
        ("stimulated on control donors", kang, stimulated),
    ]:
        reference, query = adata[~own], adata[own].copy()
        for method in options.methods:
            label, largest = tool.METHODS[method](reference), query.obs["cell_type"].value_counts().index[:3]
            alone = [
                tool.score(label, reference, query[query.obs["cell_type"] == kind])["accuracy"] for kind in largest
            ]
            show(f"{name}, {method}", whole=tool.score(label, reference, query)["accuracy"], sorted=np.nanmean(alone))


def large(options):
    atlas = si.io.open(options.atlas)
    si.tl.inmf(atlas, "batch")
    atlas.obsm["X_umap"] = atlas.obsm["X_inmf"][:, :2]
    model, real = si.get.model(atlas, labels="cell_type", basis="X_umap"), ad.read_h5ad(path(options, "kang_ifnb"))
    with patch.object(building, "SETTINGS", replace(building.SETTINGS, reference_cells=options.all_cells)):
        models = {"sample": model, "more_cells": si.get.model(atlas, labels="cell_type")}
    show("accuracy", **{name: right(si.tl.project(real, each, copy=True)).mean() for name, each in models.items()})
    del atlas, models
    with tempfile.TemporaryDirectory() as folder:
        for name, each in {"project alone": replace(model, reference=None), "with labels and layout": model}.items():
            si.io.save_model(each, file := Path(folder, "reference.inmf.h5"))
            warm(options.atlas)
            _, peak, seconds = in_new_process(
                f"import time, scintegrate as si\nquery = si.io.open({str(options.atlas)!r})\n"
                "start = time.perf_counter(), time.process_time()\n"
                f"si.tl.project(query, {str(file)!r})\n"
                "print(time.perf_counter() - start[0], time.process_time() - start[1])"
            )
            wall, cpu = map(float, seconds.split())
            show(name, file_mb=file.stat().st_size / 1e6, seconds=wall, cpu_seconds=cpu, peak_gib=peak)


def peers(options):
    script = Path(__file__).with_name("reference_peers.py")
    for method, python in {
        "scintegrate": sys.executable,
        "celltypist": options.peers,
        "symphonypy": options.peers,
    }.items():
        subprocess.run([python, "-W", "ignore", script, method, path(options, "kang_ifnb"), options.atlas], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path, help="folder with data/ and tools/")
    parser.add_argument("--methods", nargs="+", default=["logistic", "default"])
    parser.add_argument("--atlas", type=Path)
    parser.add_argument("--all-cells", type=int, default=200_000, help="the larger sample that stands for all cells")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    run_sections(parser, [scores, other_tasks, far, large, peers])
