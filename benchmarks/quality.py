"""Score the integration beside Harmony where the truth is known. Needs harmonypy and the metrics extra.

python benchmarks/quality.py SHARED
"""

import argparse
import warnings
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import embed, neighbours, own_f1, run_sections, scorer, show, votes
from scipy.stats import spearmanr
from sklearn.metrics import f1_score

import scintegrate as si
from scintegrate._inmf.anchored import axes, embedding
from scintegrate._inmf.flavors import FLAVORS

SEEDS = range(3)
TASKS = "baron_pancreas cellbench_lines kang_ifnb vangalen_aml pbmc_protocols tal1_chimera onek1k_donors".split()  # noqa: SIM905


def path(options, task):
    return options.shared / "data" / "batches" / f"{task}.h5ad"


def tasks(options):
    table = scorer(options.shared).compare(
        [path(options, task) for task in TASKS], ["harmony", "default"], range(options.seeds)
    )
    for keys in (["task", "method"], ["method"]):
        print(table.groupby(keys, sort=False).mean().round(3).to_string(), flush=True)


def changed(**parameters):
    flavor = FLAVORS["anchored"]
    return patch.dict(FLAVORS, anchored=replace(flavor, parameters=replace(flavor.parameters, **parameters)))


def loaded(options):
    tool = scorer(options.shared)
    for task in TASKS:
        adata, labels = tool.load(path(options, task))
        yield adata, tool.pca(adata, 0), adata.obs["batch"].to_numpy(dtype=str), labels


def parts(options):
    """Switch off each part of the anchored flavor in turn."""
    without = {
        "nothing": changed(),
        "gene effects": patch.object(axes, "technical_ratios", lambda effects, *_: np.ones_like(effects.ratios)),
        "random effects": patch.object(embedding, "estimate_shifts", lambda points, batches, anchors, *_: anchors),
        "rigid rounds": changed(rigid_rounds=0),
        "the test of sharing": changed(shared_ratio=np.inf),
    }
    tool, inputs = scorer(options.shared), list(loaded(options))
    for name, change in without.items():
        with change:
            scores = pd.DataFrame([tool.score(embed(adata), *rest) for adata, *rest in inputs]).mean()
        show(f"without {name}", **scores[["bio", "total", "f1"]])


def labelled(options):
    """Label a tenth of the cells, a tenth of those wrongly, and score the others."""
    tool, rows = scorer(options.shared), {}
    for task, (adata, baseline, batches, labels) in zip(TASKS, loaded(options), strict=True):
        rng, names = np.random.default_rng(0), np.setdiff1d(labels, "unknown")
        known, wrong = rng.random((2, len(labels))) < 0.1
        given = np.where(
            wrong, names[(names.searchsorted(labels) + rng.integers(1, len(names), len(labels))) % len(names)], labels
        )
        adata.obs["given"] = np.where(known & (labels != "unknown"), given, "unknown")
        for key in (None, "given"):
            si.tl.inmf(adata, "batch", label_key=key)
            rows[task, bool(key)] = tool.score(
                adata.obsm["X_inmf"], baseline, batches, np.where(known, "unknown", labels)
            )
    table = pd.DataFrame(rows).T[["bio", "batch", "total"]]
    print(table.round(3).to_string(), table.groupby(level=1).mean().round(3).to_string(), sep="\n", flush=True)


def one_type(options):
    """The mixing of each task's two largest types, each taken alone from the batches that have 40 cells of it."""
    for task in TASKS:
        adata, labels = scorer(options.shared).load(path(options, task))
        for name in pd.Series(labels).value_counts().index[:2]:
            own = adata[labels == name]
            own = own[own.obs.groupby("batch", observed=True)["batch"].transform("size").to_numpy() >= 40].copy()
            batches = pd.factorize(own.obs["batch"])[0]
            chance = 1 - np.sum((np.bincount(batches) / len(batches)) ** 2)
            show(f"{task}, {name}", mixing=np.mean(batches[neighbours(embed(own))] != batches[:, None]) / chance)


def pairs(options):
    """Two batches of one type each, from each task's three largest batches and types: how often are they joined?"""
    rows = []
    for task in TASKS:
        adata, labels = scorer(options.shared).load(path(options, task))
        batches = adata.obs["batch"].to_numpy(dtype=str)
        largest = [pd.Series(own[labels != "unknown"]).value_counts().index[:3] for own in (batches, labels)]
        for chosen, types in product(combinations(largest[0], 2), product(largest[1], repeat=2)):
            cells = [np.flatnonzero((batches == b) & (labels == t))[:300] for b, t in zip(chosen, types, strict=True)]
            if min(sizes := [len(own) for own in cells]) >= 40:
                side = np.repeat([0, 1], sizes)
                foreign = np.mean(side[neighbours(embed(adata[np.concatenate(cells)].copy()))] != side[:, None])
                rows.append((task, types[0] == types[1], foreign > side.var() * 2 / 4))  # a quarter of chance
    table = pd.DataFrame(rows, columns=["task", "same type", "joined"])
    for keys in (["same type", "task"], ["same type"]):
        print(table.groupby(keys)["joined"].agg(["size", "mean"]).round(2).to_string(), flush=True)


def two_batches(options):
    """Pairs of a task's five largest batches: do common types stay apart, and do types without partners join?"""
    rows, rng = [], np.random.default_rng(0)
    for task in TASKS:
        adata, labels = scorer(options.shared).load(path(options, task))
        batches = adata.obs["batch"].to_numpy(dtype=str)
        for chosen in combinations(pd.Series(batches).value_counts().index[:5], 2):
            cells = np.sort(np.concatenate([rng.permutation(np.flatnonzero(batches == b))[:2000] for b in chosen]))
            types, side = labels[cells], (batches[cells] == chosen[1]).astype(int)
            counts = pd.crosstab(types, side).drop(index="unknown", errors="ignore")
            common, near = counts[counts.min(axis=1) >= 20], neighbours(embed(adata[cells].copy()))
            partners = np.mean((side[near] != side[:, None]) & (types[near] == types[:, None]), axis=1)
            for name, own in common.iterrows():
                mixing = partners[(types == name) & (side == own.argmin())].mean() * own.sum() / own.max()
                rows.append(("common type left apart", task, mixing < 0.1))
            if len(common) >= 4:
                single = rng.choice(common.index, 2, replace=False)
                kept = types != single[side]
                foreign = np.mean(side[kept][neighbours(embed(adata[cells[kept]].copy()))] != side[kept, None], axis=1)
                rows += [("single type joined", task, foreign[types[kept] == name].mean() > 0.25) for name in single]
    table = pd.DataFrame(rows, columns=["fault", "task", "found"])
    for keys in (["fault", "task"], ["fault"]):
        print(table.groupby(keys)["found"].agg(["size", "sum"]).to_string(), flush=True)


def isolated(options):
    """The scorer's `isolated`, without its other scores."""
    tool = scorer(options.shared)
    for task in ("kang_ifnb", "baron_pancreas"):
        shares, rows = pd.Series(tool.load(path(options, task))[1]).value_counts(normalize=True), []
        for cell_type in shares.index[shares >= 0.01]:
            adata, labels = tool.load(path(options, task), cell_type)
            keep = np.random.default_rng(0).permutation(len(labels))[: tool.SAMPLE]
            rows += [
                [own_f1(tool.METHODS[m](adata, seed)[keep], labels[keep], cell_type) for m in ("harmony", "default")]
                for seed in range(options.seeds)
            ]
        show(
            f"isolated, {task}",
            types=len(rows) // options.seeds,
            **dict(zip(("harmony", "anchored"), np.mean(rows, axis=0), strict=True)),
        )


def trajectory(options):
    tool, rows = scorer(options.shared), []
    for seed in SEEDS:
        adata = si.datasets.simulate_trajectory(4000, n_batches=4, batch_effect=0.2, rng=seed)
        time, batch = adata.obs["pseudotime"].to_numpy(), adata.obs["batch"].to_numpy()
        for method in ("harmony", "default"):
            near = neighbours(tool.METHODS[method](adata, seed))
            other = batch[near] != batch[:, None]
            error = np.abs(time[near] - time[:, None])[other].mean()
            rows.append((method, spearmanr(time, time[near].mean(axis=1))[0], error, other.mean()))
    print(
        pd.DataFrame(rows, columns=["method", "spearman", "time_error_across", "from_other_batches"])
        .groupby("method")
        .mean()
        .round(4)
    )


def rare(options):
    """200,000 cells in 44 batches, with a type at 0.1% and another that only a batch of 300 cells has."""
    common = [*np.linspace(3, 1, 12) / 24 * 0.999, 0.001, 0]
    sizes, composition = [4644] * 43 + [300], [common] * 43 + [[*common[:-1], 0.2]]
    adata = si.datasets.simulate_batches(sizes, n_genes=2000, composition=composition, depth=400, batch_effect=0.3)
    labels = adata.obs["cell_type"].to_numpy(dtype=str)
    full = {"minibatch_size": adata.n_obs, "max_iter": 30, "tol": 0}
    for name, settings in (("default", {}), ("all cells and 30 passes", full)):
        for k in (20, 40):
            si.tl.inmf(adata, "batch", flavor="liger2", n_comps=k, **settings)
            judged = np.isin(labels, ["type12", "type13"]) | (np.arange(len(labels)) % 100 == 0)
            for key in ("inmf_H", "X_inmf"):
                voted = votes(labels, neighbours(adata.obsm[key], adata.obsm[key][judged]))
                found = f1_score(labels[judged], voted, labels=["type12", "type13"], average=None)
                show(f"{name}, k={k}, {key}", rare_f1=found[0], private_f1=found[1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="folder with data/ and tools/")
    parser.add_argument("--seeds", type=int, default=3, help="for the tasks and the isolated types")
    run_sections(parser, [tasks, labelled, one_type, pairs, two_batches, parts, trajectory, rare, isolated])
