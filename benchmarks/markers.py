"""Specific genes where the truth is known: python benchmarks/markers.py FOLDER_OF_DATA"""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
from scipy import sparse

import scintegrate as si

FEW, MANY = [8, 4, 1, 1, 0, 2], [3, 1, 4, 8, 3, 2]
SEEDS, DRAWS = range(4), 20


def specific(adata, **options):
    si.tl.factor_markers(adata, **options)
    return si.get.factor_markers(adata, kind="specific")


def composition_alone(flavor, seed):
    adata = si.datasets.simulate_batches(2000, n_genes=500, composition=[FEW, MANY], batch_effect=0, rng=seed)
    si.tl.inmf(adata, "batch", flavor=flavor)
    return len(specific(adata))


def response_of_one_type(flavor, seed):
    """Return the planted genes found in the type's factor, and the false and all rows with a q-value under 0.05."""
    mixtures = [FEW] * 4 + [MANY] * 4
    adata = si.datasets.simulate_batches(3200, n_genes=500, composition=mixtures, batch_effect=0.15, rng=seed)
    adata.obs["treated"] = adata.obs["batch"].cat.codes >= 4
    of_type, counts = adata.obs["cell_type"] == "type0", adata.X.toarray()
    cells = np.flatnonzero(adata.obs["treated"] & of_type)
    genes = np.flatnonzero((levels := counts[cells].mean(axis=0)) > 1)[:10]
    counts[np.ix_(cells, genes)] += np.random.default_rng(seed).poisson(2 * levels[genes], (len(cells), 10))
    adata.X = sparse.csr_matrix(counts)
    si.tl.inmf(adata, "batch", flavor=flavor)
    found = specific(adata, condition_key="treated").query("qvalue < 0.05")
    true = found["gene"].isin(adata.var_names[genes]) & (found["group"] == "True")
    own = found["factor"] == si.get.usage(adata).corrwith(of_type).idxmax()
    return (true & own).sum(), (~true).sum(), len(found)


def false_condition(adata, rng):
    """Return the share of factors with a discovery, when both samples of half of the donors are called cases."""
    donors = adata.obs["donor"].astype("category").cat.codes
    adata.obs["case"] = (rng.permutation(8) < 4)[donors]
    found = specific(adata, condition_key="case", sample_key="donor").query("qvalue < 0.05")
    return found["factor"].nunique() / si.get.model(adata).n_comps


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for flavor in ("anchored", "liger2"):
        print(flavor, "composition alone:", sum(composition_alone(flavor, seed) for seed in SEEDS))
        print(flavor, "found, false, all:", np.sum([response_of_one_type(flavor, seed) for seed in SEEDS], axis=0))
        kang, rng = ad.read_h5ad(Path(sys.argv[1]) / "batches" / "kang_ifnb.h5ad"), np.random.default_rng(0)
        si.tl.inmf(kang, "batch", flavor=flavor)
        found, shared = specific(kang).query("group == 'stim'"), si.get.factor_markers(kang)
        for markers in (["CD79A", "MS4A1"], ["NKG7", "GNLY"]):
            ranks = shared.assign(rank=shared.groupby("factor", observed=True).cumcount() + 1)
            ranks = ranks.pivot(index="factor", columns="gene", values="rank")[markers]
            factor = ranks.sum(axis=1, skipna=False).idxmin()
            genes = found[found["factor"] == factor]["gene"].tolist()
            print(
                flavor,
                ranks.loc[factor].to_dict(),
                {name: genes.index(name) + 1 for name in ("ISG15", "IFI6", "IFIT1")},
            )
        print(flavor, "factors with a false discovery:", np.mean([false_condition(kang, rng) for _ in range(DRAWS)]))
