"""Gene programs against a known truth, and beside cNMF: python benchmarks/programs.py DATA FOLDER

FOLDER keeps the inputs and cNMF's results. Those are made if --cnmf names a Python that has cNMF (see run_cnmf.py),
which takes about 15 CPU minutes. Without them only our own figures are shown. All times are CPU times.
"""

import argparse
import subprocess
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import run_sections, show
from program_truth import donor_halves, plant, read_task, simulate
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import average_precision_score

import scintegrate as si

TASKS = ["vangalen_aml", "baron_pancreas", "cellbench_lines", "kang_ifnb", "pbmc_protocols"]
TASKS += ["tal1_chimera", "onek1k_donors"]
FLAVORS, SHARES, DRAWS = ["linear", "anchored"], [0.03, 0.01], 200


def cnmf(options, name, adata, k, n_starts, mode):
    """Return cNMF's usage, scores and CPU seconds, or None if it has not been run."""
    path = options.folder / f"{name}.h5ad"
    if not (result := path.with_suffix(f".{mode}.npz")).exists():
        if options.cnmf is None:
            return None
        ad.settings.allow_write_nullable_strings = True
        adata.write_h5ad(path)
        script = Path(__file__).with_name("run_cnmf.py")
        subprocess.run([options.cnmf, script, path, str(k), str(n_starts), mode], check=True)
    found = np.load(result)
    return found["usage"], pd.DataFrame(found["scores"].T, columns=found["genes"]), found["seconds"]


def ours(adata, n_starts=1, **options):
    fit = si.tl.inmf if n_starts == 1 else si.tl.consensus_inmf
    adata = fit(adata, "batch", n_jobs=1, copy=True, **options, **({"n_starts": n_starts} if n_starts > 1 else {}))
    si.tl.factor_loadings(adata)
    return si.get.usage(adata, normalize=True).to_numpy(), si.get.factors(adata, kind="scores")


def correlations(truth, found):
    return np.nan_to_num(np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :])


def recovered(adata, usage, scores, *_):
    """Return the mean correlation of loadings and of usage, once each true program has one factor."""
    by_usage = correlations(adata.obsm["true_usage"], usage)
    by_gene = correlations(adata.varm["true_loadings"], scores.reindex(columns=adata.var_names).fillna(0).to_numpy().T)
    pairs = linear_sum_assignment(-by_usage)
    return by_gene[pairs].mean(), by_usage[pairs].mean()


def recovery(options):
    for name, effect, modes in (("clean", 0, ["plain"]), ("batches", 0.4, ["plain", "harmony"])):
        rows = []
        for seed in options.simulations:
            adata = simulate(seed, effect)
            k = adata.obsm["true_usage"].shape[1]
            found = {flavor: ours(adata, n_comps=k, flavor=flavor) for flavor in FLAVORS}
            found["linear, consensus"] = ours(adata, 10, n_comps=k, flavor="linear")
            found["anchored, 30 factors"] = ours(adata)
            found |= {f"cNMF {mode}": cnmf(options, f"{name}{seed}", adata, k, 10, mode) for mode in modes}
            rows += [(method, *recovered(adata, *each)) for method, each in found.items() if each]
        for method, row in pd.DataFrame(rows).groupby(0, sort=False).mean().iterrows():
            show(f"{name}, {method}", loadings=row[1], usage=row[2])


def kinds(options):
    for flavor, n_comps in (("linear", 12), ("anchored", 30)):
        right = []
        for seed in options.simulations:
            adata = si.tl.inmf(simulate(seed, 0.4), "batch", flavor=flavor, n_comps=n_comps, copy=True)
            by_usage = correlations(adata.obsm["true_usage"], adata.obsm["inmf_H"])
            for label_key in (None, "cell_type"):
                si.tl.factor_markers(adata, label_key=label_key)
                found = si.get.factor_summary(adata)["kind"].to_numpy()[by_usage.argmax(axis=1)]
                correct = (found == np.repeat(["type", "activity"], [9, 3]))[by_usage.max(axis=1) > 0.7]
                right.append([correct.sum(), len(correct)])
        show(
            f"{flavor}, right kinds of those found",
            unlabelled=sum(np.array(right[::2])),
            labelled=sum(np.array(right[1::2])),
        )


def precisions(adata, usage):
    truth = adata.obsm["true_usage"]
    best = correlations(truth, usage).argmax(axis=1)
    return [average_precision_score(cells, usage[:, factor]) for cells, factor in zip(truth.T, best, strict=True)]


def rare(options):
    for task in options.tasks:
        counts, rows = read_task(options.data, task), []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            adata = plant(counts, SHARES, seed, options.level)
            si.tl.inmf(adata, "batch", flavor=options.flavor, rng=seed, n_jobs=1)
            sums = adata.X @ adata.varm["true_loadings"] / adata.obs[["inmf_total"]].to_numpy()
            rows.append(precisions(adata, adata.obsm["inmf_H"]) + precisions(adata, sums))
        for share, found, known in zip(SHARES, np.transpose(rows)[:2], np.transpose(rows)[2:], strict=True):
            figures = {"passed": f"{(found >= 0.8).sum()}/{len(found)}", "median": np.median(found)}
            show(f"{task}, {share:.0%}", **figures, sum_of_true_genes=np.median(known), each=found.round(2))


def recurrence(options):
    for task in ("kang_ifnb", "onek1k_donors"):
        halves = donor_halves(read_task(options.data, task))
        found = {
            **{flavor: [ours(half, n_comps=20, flavor=flavor) for half in halves] for flavor in FLAVORS},
            **{
                f"{flavor}, consensus": [ours(half, 6, n_comps=20, flavor=flavor) for half in halves]
                for flavor in FLAVORS
            },
            "cNMF": [cnmf(options, f"{task}{place}", half, 20, 6, "harmony") for place, half in enumerate(halves)],
        }
        for method, (first, second) in found.items():
            if first and second:
                tables = {r: si.tl.compare_programs(first[1], second[1], min_correlation=r) for r in (0.5, 0.7)}
                show(f"{task}, {method}", **{f"at {r}": table["recurs"].sum() for r, table in tables.items()})


def speed(options):
    adata = read_task(options.data, "kang_ifnb")
    adata, seconds = adata[:, adata.X.getnnz(axis=0) >= 10].copy(), {}
    ours(adata[::20].copy(), 2)  # compiles
    for n_starts in (4, 20, 100):
        start = time.process_time()
        ours(adata, n_starts)
        seconds[n_starts] = time.process_time() - start
    peer = cnmf(options, "speed", adata, 30, 4, "plain")
    for n_starts, own in seconds.items():
        other = peer[2] @ [1, n_starts / 4, 1] if peer else np.nan
        show(f"{n_starts} starts", ours=own, **{"cNMF" + " (extrapolated)" * (n_starts > 4): other}, ratio=other / own)


def conditions(options):
    rng = np.random.default_rng(0)
    for path, condition, label in (
        ("batches/kang_ifnb", "batch", "cell_type"),
        ("designs/glioblastoma_drug", "condition", None),
    ):
        adata = ad.read_h5ad(options.data / f"{path}.h5ad")
        si.tl.inmf(adata, "batch")
        donors, treated = (pd.factorize(adata.obs[name])[0] for name in ("donor", condition))
        # Swapping within some donors keeps the real response as noise. Halves of a sample have none.
        nulls = {
            "swapped": [rng.integers(2, size=donors.max() + 1)[donors] != treated for _ in range(DRAWS)],
            "halves": [rng.random(adata.n_obs) < 0.5 for _ in range(DRAWS // 2)],
        }
        for label_key in dict.fromkeys([None, label]):
            for name, draws in nulls.items():
                false, covered = [], []
                for draw in draws:
                    adata.obs["made_up"] = draw
                    table = tested(adata, "made_up", pair_key="donor", label_key=label_key).dropna(subset="pvalue")
                    false.append(table["significant"].any())
                    covered.append((table["ci_low"] * table["ci_high"] <= 0).mean())
                show(f"{path}, {name}, within {label_key}", any_discovery=np.mean(false), coverage=np.mean(covered))
            found = {
                name: tested(adata, condition, pair_key=pair_key, label_key=label_key)["significant"].sum() // 2
                for name, pair_key in (("paired", "donor"), ("unpaired", None))
            }
            show(f"{path}, discoveries within {label_key}", **found)


def tested(adata, condition, **options):
    si.tl.factor_association(adata, condition, sample_key=["donor", condition], **options)
    return si.get.factor_association(adata)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cnmf")
    parser.add_argument("--simulations", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--flavor", default="anchored", help="for the rare programs")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--level", type=float, nargs=2, default=(0.3, 2), help="mean counts of the planted genes")
    run_sections(parser, [recovery, kinds, rare, recurrence, speed, conditions])
