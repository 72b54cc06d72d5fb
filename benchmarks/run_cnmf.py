"""Run cNMF, in an environment that has it: python benchmarks/run_cnmf.py COUNTS.h5ad K STARTS plain|harmony

Writes COUNTS.<mode>.npz. Settings are cNMF's defaults, and those of its README for the batch correction, which needs
harmonypy 0.0.10 and scikit-misc.
"""

import sys
import tempfile
import time
from pathlib import Path

import anndata as ad
import numpy as np
from cnmf import Preprocess, cNMF

ad.settings.allow_write_nullable_strings = True
path, k, n_starts, mode = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
with tempfile.TemporaryDirectory() as folder:
    clock, adata = [time.process_time()], ad.read_h5ad(path)
    n_genes, files = min(2000, adata.n_vars), {"counts_fn": str(path)}
    if mode == "harmony":
        Preprocess(random_seed=14).preprocess_for_cnmf(
            adata,
            harmony_vars=["batch"],
            n_top_rna_genes=n_genes,
            librarysize_targetsum=1e6,
            makeplots=False,
            save_output_base=f"{folder}/x",
        )
        ends = {"counts_fn": "Corrected.HVG.Varnorm.h5ad", "tpm_fn": "TP10K.h5ad", "genes_file": "Corrected.HVGs.txt"}
        files = {name: f"{folder}/x.{end}" for name, end in ends.items()}
    run = cNMF(output_dir=folder, name="run")
    run.prepare(components=[k], n_iter=n_starts, seed=14, num_highvar_genes=n_genes, **files)
    clock.append(time.process_time())
    run.factorize()
    clock.append(time.process_time())
    run.combine()
    run.consensus(k=k, show_clustering=False)
    usage, scores, _, _ = run.load_results(K=k, density_threshold=0.5)
    clock.append(time.process_time())
    genes, seconds = scores.index.to_numpy(str), np.diff(clock)
    np.savez(
        path.with_suffix(f".{mode}.npz"), usage=usage, scores=scores, genes=genes, seconds=seconds, starts=n_starts
    )
    print("CPU seconds to prepare, factorise and agree:", path.name, mode, seconds.round(1))
