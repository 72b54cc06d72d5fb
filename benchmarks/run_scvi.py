"""Run scVI, in an environment that has scvi-tools: python benchmarks/run_scvi.py COUNTS.h5ad

Writes COUNTS.scvi.npz. It has 2 layers, 30 dimensions and a negative binomial, on 2,000 variable genes.
"""

import sys
import time
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc
import scvi

scvi.settings.seed = 0
adata, start = ad.read_h5ad(path := Path(sys.argv[1])), time.process_time()
adata.X = adata.X.astype(np.float32)
if adata.n_vars > 2000:
    logged = sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)
    sc.pp.highly_variable_genes(logged, n_top_genes=2000, batch_key="batch")
    adata = adata[:, logged.var["highly_variable"]].copy()
scvi.model.SCVI.setup_anndata(adata, batch_key="batch")
model = scvi.model.SCVI(adata, n_layers=2, n_latent=30, gene_likelihood="nb")
model.train(accelerator="cpu", enable_progress_bar=False)
np.savez(
    path.with_suffix(".scvi.npz"), embedding=model.get_latent_representation(), seconds=time.process_time() - start
)
