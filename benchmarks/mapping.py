"""Score projection, extension, unshared features and the two published alignments. Needs pyplanc and the metrics extra.

python benchmarks/mapping.py SHARED
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import neighbours, peer_input, run_sections, scorer, show, votes
from quality import TASKS, path
from sklearn.metrics import f1_score

import scintegrate as si
from scintegrate._inmf.liger.centroid import align_centroids
from scintegrate._inmf.liger.quantile import align_quantiles, fit_quantiles
from scintegrate._numerics.threads import thread_pool

FLAVORS = ("anchored", "liger2")


def queries(options, donors=("human1", "human2", "human3", "human4")):
    kang, baron = (ad.read_h5ad(path(options, task)) for task in ("kang_ifnb", "baron_pancreas"))
    baron = baron[baron.obs["species"] == "human", baron.var["in_human"]].copy()
    for adata, name in [(kang, "stim"), *((baron, donor) for donor in donors)]:
        yield name, adata, (adata.obs["batch"] == name).to_numpy()


def right(reference, query):
    query = ad.AnnData(obs=query.obs[["cell_type"]], obsm={"points": query.obsm["X_inmf"]})
    reference = ad.AnnData(obs=reference.obs[["cell_type"]], obsm={"points": reference.obsm["X_inmf"]})
    si.tl.transfer(query, "cell_type", source=reference, use_rep="points", unknown=False)
    return query.obs["cell_type_transferred"].to_numpy(dtype=str) == query.obs["cell_type"].to_numpy(dtype=str)


def ingested(reference, query):
    import scanpy as sc

    reference, query = reference.copy(), query.copy()
    for adata in (reference, query):
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(reference, n_top_genes=2000, subset=True)
    sc.pp.pca(reference, 30)
    sc.pp.neighbors(reference)
    truth = query.obs["cell_type"].to_numpy(dtype=str)
    return np.mean(
        sc.tl.ingest(
            query[:, reference.var_names].copy(), reference, obs="cell_type", embedding_method="pca", inplace=False
        ).obs["cell_type"]
        == truth
    )


def projection(options):
    for name, adata, own in queries(options):
        reference, query = adata[~own].copy(), adata[own].copy()
        show(name, ingest=ingested(reference, query))
        for flavor in FLAVORS:
            si.tl.inmf(adata, "batch", flavor=flavor)
            si.tl.inmf(reference, "batch", flavor=flavor)
            si.tl.project(query, reference)
            whole, changes = right(reference, query), []
            for rows in query.obs.groupby("cell_type", observed=True).indices.values():
                if len(rows) >= 30:
                    changes.append(
                        right(reference, si.tl.project(query[rows], reference, copy=True)).mean() - whole[rows].mean()
                    )
            within = f"{np.sum(np.array(changes) >= -0.05)} of {len(changes)}"
            show(
                f"{name}, {flavor}",
                joint=right(adata[~own], adata[own]).mean(),
                projected=whole.mean(),
                one_type_within=within,
                one_type_mean_change=np.mean(changes),
            )


def extension(options):
    tool = scorer(options.shared)
    for task in TASKS:
        adata, labels = tool.load(path(options, task))
        first, baseline, totals = adata.obs["batch"].cat.codes.to_numpy() % 2 == 0, tool.pca(adata, 0), {}
        for flavor in FLAVORS:
            old, new = adata[first].copy(), adata[~first].copy()
            for part in (adata, old):
                si.tl.inmf(part, "batch", flavor=flavor)
            si.tl.extend(new, old, batch_key="batch")
            stacked = ad.concat([old, new])[adata.obs_names]
            for kind, result in (("joint", adata), ("extended", stacked)):
                totals[f"{flavor}_{kind}"] = tool.score(
                    np.asarray(result.obsm["X_inmf"]), baseline, adata.obs["batch"].to_numpy(dtype=str), labels
                )["total"]
        show(task, **totals)


def transfer_f1(points, labels, first):
    scores = []
    for source in (first, ~first):
        giving, taking = (
            source & (labels != "unknown"),
            ~source & np.isin(labels, labels[source]) & (labels != "unknown"),
        )
        voted = votes(labels[giving], neighbours(points[giving], points[taking]))
        scores.append(f1_score(labels[taking], voted, labels=np.unique(labels[taking]), average="macro"))
    return np.mean(scores)


def modalities(options):
    import pyplanc

    files = [
        ("batches/baron_pancreas", "species"),
        ("modalities/cortex_rna_geneactivity", "batch"),
        ("modalities/cortex_rna_starmap", "batch"),
    ]
    for file, key in files:
        adata = ad.read_h5ad(options.shared / "data" / f"{file}.h5ad")
        assay, labels = adata.obs[key].to_numpy(dtype=str), adata.obs["cell_type"].to_numpy(dtype=str)
        first, measured, scores = (
            assay == assay[0],
            {b: f"in_{a}" for b, a in zip(adata.obs["batch"], assay, strict=True)},
            {},
        )
        for flavor in FLAVORS:
            for unshared in (True, False):
                si.tl.inmf(adata, "batch", flavor=flavor, measured=measured, assay_key=key, unshared=unshared)
                scores[flavor + "_unshared" * unshared] = transfer_f1(adata.obsm["X_inmf"], labels, first)
        model = si.get.model(adata)
        codes, H = model.batches.get_indexer(adata.obs["batch"]).astype(np.int32), np.empty_like(adata.obsm["inmf_H"])
        for batch, usage in enumerate(pyplanc.bppinmf(peer_input(adata, model), 20, 5, 30, False, 1).HList):
            H[codes == batch] = usage
        leader = np.bincount(codes[np.isin(assay, ["human", "rna"])]).argmax()
        with thread_pool(1) as pool:
            scores["pyplanc_centroid"] = transfer_f1(
                align_centroids(H, codes, len(model.batches), 1.0, pool)[0], labels, first
            )
            aligned = align_quantiles(H, codes, fit_quantiles(H[codes == leader], pool), pool, reference=leader)
        show(file, **scores, pyplanc_quantile=transfer_f1(aligned, labels, first))


def alignments(options):
    tool, tables = scorer(options.shared), {}
    inputs = {task: tool.load(path(options, task)) for task in TASKS}
    simulated = si.datasets.simulate_trajectory(4000, n_batches=4, batch_effect=0.2)
    for task, (adata, labels) in (inputs | {"trajectory": (simulated, simulated.obs["cell_type"].to_numpy())}).items():
        adata.obs["cell_type"], adata.obsm["X_pca"] = np.where(labels == "unknown", None, labels), tool.pca(adata, 0)
        si.tl.inmf(adata, "batch", flavor="liger2")
        adata.obsm["centroid"] = adata.obsm["X_inmf"]
        adata.obsm["quantile"] = si.tl.align(adata, "quantile", copy=True).obsm["X_inmf"]
        wanted = ["nmi", "ari", "clisi", "isolated_label_f1", "pcr", "ilisi"]
        tables[task] = si.metrics.integration(adata, ["centroid", "quantile"], label_key="cell_type", metrics=wanted)
    print(pd.concat(tables).round(2).to_string(), flush=True)


def rank(options):
    for true_rank in (5, 12, 25):
        simulated = (si.datasets.simulate_batches(5000, n_types=true_rank, rng=seed) for seed in (1, 2))
        show(f"rank {true_rank}", suggested=[si.tl.suggest_k(adata, "batch") for adata in simulated])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="folder with data/ and tools/")
    run_sections(parser, [modalities, projection, extension, rank, alignments])
