"""Write the files that this release stores, from simulated cells, into a new folder that is named after it."""

from pathlib import Path

import numpy as np

import scintegrate as si

folder = Path(__file__).parent / si.__version__
folder.mkdir()

adata = si.datasets.simulate_batches(120, n_genes=40, n_batches=2, n_types=3, depth=300)
del adata.obsm["true_usage"], adata.varm
si.tl.inmf(adata, "batch", n_comps=5)
si.tl.inmf(adata, "batch", n_comps=3, flavor="liger2", key_added="centroid")
si.tl.inmf(adata, "batch", n_comps=2, flavor="liger2", key_added="quantile")
si.tl.align(adata, "quantile", key="quantile")
si.tl.project(adata, si.get.model(adata), key_added="projected")
si.tl.factor_markers(adata)
si.tl.factor_association(adata, "cell_type")
si.io.write(adata, folder / "result.h5ad")
si.io.save_model(adata, folder / "model.inmf.h5")

placed = {
    f"project_{key}": si.tl.project(adata, si.get.model(adata, key), batch_key="batch", copy=True).obsm["X_inmf"]
    for key in ("inmf", "centroid", "quantile")
}
adata.obs["new"] = adata.obs["batch"].cat.codes
placed["extend"] = si.tl.extend(adata, si.get.model(adata), batch_key="new", copy=True).obsm["X_inmf"]
np.savez_compressed(folder / "placed.npz", **placed)

mdata = si.datasets.simulate_modalities(80, n_features=(6, 5), n_types=3)
si.tl.synmatch(mdata, label_key="cell_type")
si.io.write(mdata, folder / "matched.h5mu")

# A condition that is kept, a labelled reference, and a matching by links.
study = si.datasets.simulate_conditions(400, n_genes=60, n_donors=2)
del study.obsm["true_usage"], study.varm
si.tl.inmf(study, "sample", keep="condition", n_comps=6)
si.tl.cluster(study)
si.tl.layout(study)
si.tl.factor_loadings(study)
si.io.save_model(si.get.model(study, labels="cell_type", basis="X_umap"), folder / "reference.inmf.h5")
si.tl.project(study, folder / "reference.inmf.h5", key_added="annotated")
study.obsm["corrected"] = si.get.corrected(study, ["gene0", "gene1"]).to_numpy()
si.io.write(study, folder / "study.h5ad")

linked = si.datasets.simulate_counts(150, ("rna", "atac"))
si.tl.synmatch(linked, links=si.pp.link_features(linked))
si.tl.transfer(linked, "cell_type", source="rna")
si.tl.link_peaks(linked, group_size=5)
si.io.write(linked, folder / "linked.h5mu", compression="gzip")
