"""Accuracy of tl.synmatch on real data, and whether it warns when it is wrong.

    python benchmarks/matching_accuracy.py FOLDER [PART ...] [--seeds 10]

FOLDER holds data/ and tools/score_matching.py, which does the scoring. Each part prints a table of medians.
"""

import argparse
import sys
import warnings
from itertools import permutations, product
from pathlib import Path

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import normalize

import scintegrate as si

LABELLED = ["scgem", "snare_celllines", "multiome_pbmc3k", "cite_bmmc600", "patchseq_m1"]
SPLIT = {
    "kang_ifnb": "stim",
    "baron_pancreas": "mouse2",
    "vangalen_aml": "AML556-D0",
    "cellbench_lines": "sc_celseq2_5cl_p3",
}


def path_of(name):
    return args.folder / "data" / "matching" / f"{name}.h5mu"


def as_mudata(u, v, **columns):
    sides = {}
    for i, (name, x) in enumerate({"u": u, "v": v}.items()):
        obs = pd.DataFrame({key: pair[i] for key, pair in columns.items()}, index=[f"{name}{n}" for n in range(len(x))])
        sides[name] = ad.AnnData(x, obs=obs, var=pd.DataFrame(index=[f"{name}_{n}" for n in range(x.shape[1])]))
    return md.MuData(sides)


def match(mdata, seed, **hints):
    si.tl.synmatch(mdata, use_rep="X", rng=seed, **hints)
    return bool(mdata.uns["synmatch"]["diagnosis"]["ambiguous"])


def accuracy(mdata):
    si.tl.transfer(mdata, "label", source="u", target="v")
    return np.mean(mdata["v"].obs["label_transferred"].to_numpy(str) == mdata["v"].obs["label"].to_numpy(str))


def medians(rows):
    return pd.DataFrame(rows).groupby("task", sort=False).median().round(3).to_string()


def report(tasks):
    """Print the scorer's medians, and the warning's record on clearly bad and clearly good runs."""
    rows, runs = [], []
    for name, (u, v, labels) in tasks.items():
        for seed in args.seeds:
            row = scorer.score("default", u, v, labels, seed, 2500, 0)
            rows.append({"task": name} | row)
            runs.append((row["foscttm"] >= 0.4, row["foscttm"] <= 0.25, row["foscttm_warned"]))
            if labels is not None:
                # Twice the accuracy of labels drawn at random, or 0.4 if that is less, counts as near chance.
                chance = min(2 * (pd.Series(labels).value_counts(normalize=True) ** 2).sum(), 0.4)
                runs += [
                    (row[task] <= chance, row[task] >= 0.8, row[f"{task}_warned"]) for task in ("disjoint", "thinned")
                ]
    print(medians(rows))
    bad, good, warned = np.array(runs, bool).T
    print(f"warned on {warned[bad].sum()} of {bad.sum()} bad runs")
    print(f"silent on {(~warned[good]).sum()} of {good.sum()} good runs")
    sure = [share for name, task in tasks.items() if task[2] is not None for share in wrong_among_sure(*task)]
    print(f"of the cells with a confidence from 0.8, at most {max(sure):.1%} were wrong in each of {len(sure)} runs")


def halves(truth, seed):
    """Return the scorer's source, its disjoint target and its thinned one."""
    rng = np.random.default_rng(seed)
    source, whole = np.array_split(rng.permutation(len(truth))[:2500], 2)
    common = np.isin(truth[whole], pd.Series(truth).value_counts().index[:2])
    return source, whole, whole[~common | (rng.random(len(whole)) < 1 / 3)]


def wrong_among_sure(u, v, truth):
    for seed in args.seeds:
        source, *targets = halves(truth, seed)
        for target in targets:
            match(mdata := as_mudata(u[source], v[target], label=(truth[source], truth[target])), seed)
            accuracy(mdata)
            sure = mdata["v"].obs.query("label_transferred_confidence >= 0.8")
            yield (sure["label_transferred"].to_numpy(str) != sure["label"].to_numpy(str)).sum() / max(len(sure), 1)


def coassays():
    report({name: scorer.load(path_of(name)) for name in [*LABELLED, "share_skin"]})


def split():
    """Split the genes of one batch in two at random, and reduce each half in its own way."""
    tasks = {}
    for name, batch in SPLIT.items():
        adata = ad.read_h5ad(args.folder / "data" / "batches" / f"{name}.h5ad")
        adata = sc.pp.sample(
            adata[adata.obs["batch"] == batch], n=min(2500, (adata.obs["batch"] == batch).sum()), rng=0, copy=True
        )
        sc.pp.filter_genes(adata, min_cells=10)
        parts = [
            adata[:, genes].copy() for genes in np.array_split(np.random.default_rng(0).permutation(adata.n_vars), 2)
        ]
        for half in parts:
            sc.pp.normalize_total(half)
            sc.pp.log1p(half)
            sc.pp.highly_variable_genes(half, n_top_genes=1000, subset=True)
        sc.pp.scale(parts[0], max_value=10)
        reps = [sc.pp.pca(half.X, n_comps=n_comps) for half, n_comps in zip(parts, (30, 20), strict=True)]
        tasks[name] = *reps, adata.obs["cell_type"].to_numpy(str)
    report(tasks)


def pairs():
    rows = []
    for name in [*LABELLED, "share_skin"]:
        u, v, _ = scorer.load(path_of(name))
        rows += [{"task": name} | scorer.score("default", u, v, None, seed, 2500, 20) for seed in args.seeds]
    print(medians(rows))


def labels():
    """Run the scorer's thinned task with five labelled cells of each type on each side, and score the others."""
    rows = []
    for name in LABELLED:
        u, v, truth = scorer.load(path_of(name))
        for seed in args.seeds:
            source, _, target = halves(truth, seed)
            mdata = as_mudata(u[source], v[target], label=(truth[source], truth[target]))
            for adata in mdata.mod.values():
                adata.obs["hint"] = adata.obs.groupby("label").head(5)["label"]
            warned = match(mdata, seed, label_key="hint")
            everyone, obs = accuracy(mdata), mdata["v"].obs
            others = obs[obs["hint"].isna()]
            right = others["label_transferred"].to_numpy(str) == others["label"].to_numpy(str)
            rows.append({"task": name, "all cells": everyone, "unlabelled cells": right.mean(), "warned": warned})
    print(medians(rows))


def shared():
    """Match RNA to gene activity, by their own components, by RNA's components applied to both, and by the two."""
    adata = ad.read_h5ad(args.folder / "data" / "modalities" / "cortex_rna_geneactivity.h5ad")
    sides = [adata[adata.obs["batch"] == batch].copy() for batch in ("rna", "atac")]
    for side in sides:
        sc.pp.normalize_total(side)
        sc.pp.log1p(side)
    logged = [side.X.toarray() - side.X.toarray().mean(axis=0) for side in sides]
    own = [PCA(30, random_state=0).fit_transform(x) for x in logged]
    weak = [normalize(PCA(20, random_state=0).fit(logged[0]).transform(x)) for x in logged]
    types = [side.obs["cell_type"].to_numpy(str) for side in sides]
    orders = [np.argsort(side.obs["pair_id"].to_numpy()) for side in sides]
    own, weak, types = ([side[order] for side, order in zip(both, orders, strict=True)] for both in (own, weak, types))

    nearest = (NearestNeighbors(n_neighbors=1).fit(weak[1 - i]).kneighbors(weak[i])[1][:, 0] for i in (0, 1))
    row = {
        "task": "embedding alone",
        "foscttm": scorer.foscttm(*own, scorer.Answer(*scorer.assign(weak[0] @ weak[1].T))),
    }
    row["foscttm, nearest"] = scorer.foscttm(*own, scorer.Answer(*nearest))
    rows = [row | {"accuracy": KNeighborsClassifier(12).fit(weak[0], types[0]).score(weak[1], types[1])}]
    for task, hints in {"structure alone": {}, "both": {"shared_rep": "weak"}}.items():
        for seed in args.seeds[:3]:
            mdata = as_mudata(*own, label=types, pair_id=[np.arange(len(own[0]))] * 2)
            mdata["u"].obsm["weak"], mdata["v"].obsm["weak"] = weak
            order = np.random.default_rng(seed).permutation(len(own[1]))
            mdata.mod["v"] = mdata["v"][order].copy()
            row = {"task": task, "warned": match(mdata, seed, **hints), "accuracy": accuracy(mdata)}
            row["foscttm"] = si.metrics.matching(mdata, pair_key="pair_id")["foscttm"]
            forward, backward = (
                np.asarray(si.get.matching(mdata, pair).argmax(axis=1)).ravel() for pair in (("u", "v"), ("v", "u"))
            )
            heaviest = scorer.Answer(order[forward], backward[np.argsort(order)])
            rows.append(row | {"foscttm, nearest": scorer.foscttm(*own, heaviest)})
    print(medians(rows))


def unsettled():
    """Match one study's first modality to another's second, and equal, equidistant clusters to each other."""
    loaded = [scorer.load(path_of(name)) for name in [*LABELLED, "share_skin"]]
    rng = np.random.default_rng(0)
    unrelated = [
        match(as_mudata(rng.permutation(a[0])[:1000], rng.permutation(b[1])[:1000]), 0)
        for a, b in permutations(loaded, 2)
    ]
    symmetric = [
        match(
            as_mudata(*(8 * np.eye(10)[rng.integers(count, size=600)] + rng.normal(size=(600, 10)) for _ in "uv")), seed
        )
        for count in (2, 3, 5)
        for seed in args.seeds
    ]
    print(
        f"warned on {sum(unrelated)} of {len(unrelated)} unrelated, and {sum(symmetric)} of {len(symmetric)} symmetric"
    )


def separated_types(u, v, truth, rng):
    """Draw up to 500 cells, in unequal numbers, of 3 to 6 types that are apart in both modalities."""
    counts, kept = pd.Series(truth).value_counts(), []
    for name in rng.permutation(counts.index[counts >= 25]):
        cells = np.concatenate([np.flatnonzero(truth == own)[:60] for own in [*kept, name]])
        widths = (pd.Series(silhouette_samples(x[cells], truth[cells], metric="cosine")) for x in (u, v))
        if not kept or all(own.groupby(truth[cells]).mean().min() > 0.15 for own in widths):
            kept.append(name)
    kept = sorted(kept[: rng.integers(3, 7)], key=lambda name: -counts[name] * rng.uniform(0.3, 1))
    shares = rng.uniform(0.5, 0.75) ** np.arange(len(kept))
    sizes = (rng.integers(250, 500) * shares / shares.sum()).astype(int).clip(15)
    cells = [rng.permutation(np.flatnonzero(truth == name))[:size] for name, size in zip(kept, sizes, strict=True)]
    return rng.permutation(np.concatenate(cells)) if len(kept) >= 3 else None


def clusters():
    """Match a few hundred cells in separated clusters, real ones and ones whose distances are drawn at random."""
    tasks = []
    for name, seed in product(LABELLED[1:], args.seeds):
        u, v, truth = scorer.load(path_of(name))
        if (cells := separated_types(u, v, truth, np.random.default_rng(seed))) is not None:
            tasks.append(("real", u[cells], v[cells]))
    for seed in range(100, 100 + 4 * len(args.seeds)):
        rng = np.random.default_rng(seed)
        shares = rng.uniform(0.5, 0.8) ** np.arange(k := rng.integers(3, 7))
        types = rng.choice(k, rng.integers(200, 500), p=shares / shares.sum())
        centres = [rng.normal(size=(k, width)) * rng.uniform(1, 2.4, (k, 1)) for width in (10, 19)]
        tasks.append(("simulated", *(own[types] + rng.normal(size=own[types].shape) for own in centres)))
    rows = []
    for (kind, u, v), method in product(tasks, ("default", "scot")):
        score = scorer.foscttm(u, v, answer := scorer.blind(method, u, v, 0))
        rows.append(
            {"kind": kind, "method": method, "foscttm": score, "silently bad": score > 0.5 and not answer.warned}
        )
    print(pd.DataFrame(rows).groupby(["kind", "method"]).agg(["mean", "size"]).round(3).to_string())


def peaks():
    """Link the peaks of snare_cortex to genes by the true pairs, by a matching, and by shuffled pairs."""
    mdata, found = md.read_h5mu(args.folder / "data" / "coassays" / "snare_cortex.h5mu"), {}
    genes = args.folder / "data" / "genes" / "genes_mm10.tsv.gz"
    si.tl.synmatch(mdata, links=si.pp.link_features(mdata, genes=genes))
    si.tl.link_peaks(mdata, genes=genes)
    found["matched"] = si.get.peak_links(mdata, fdr=None)
    for name, rng in {"true": 0, "true, other groups": 1, "shuffled": 0}.items():
        for adata in mdata.mod.values():
            adata.obs_names = adata.obs["pair_id"].astype(str).to_numpy()
        if name == "shuffled":
            mdata["atac"].obs_names = np.random.default_rng(0).permutation(mdata["atac"].obs_names)
        si.tl.link_peaks(mdata, genes=genes, paired=True, rng=rng)
        found[name] = si.get.peak_links(mdata, fdr=None)
    tables = {
        name: table.astype({"gene": str, "peak": str}).set_index(["gene", "peak"]) for name, table in found.items()
    }
    true = tables["true"].query("q_value <= 0.05").index
    for name, table in tables.items():
        own = table.query("q_value <= 0.05").index
        print(
            f"{name}: {len(own)} links of {len(table)} tested, {own.isin(true).sum()} among the {len(true)} true ones; "
            f"{table.index[: len(true)].isin(true).sum()} among its best {len(true)}; "
            f"{(table['p_value'] < 0.05).mean():.1%} with p < 0.05"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coassays, split, pairs, labels, shared, unsettled, clusters, peaks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)} (default: all)")
    parser.add_argument("--seeds", type=lambda count: range(int(count)), default=range(10))
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder / "tools"))
    import score_matching as scorer

    warnings.simplefilter("ignore")
    for part in args.parts or parts:
        print(f"\n{part}", flush=True)
        parts[part]()
