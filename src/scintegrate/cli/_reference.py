"""`scintegrate reference`: from an annotated atlas to the one file that labels new samples."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "write an annotated atlas as a reference file"
    parser = subparsers.add_parser("reference", help=summary, description=f"{summary.capitalize()}, for 'annotate'.")
    add = parser.add_argument
    add(
        "atlas", type=Path, metavar="ATLAS", help="h5ad or zarr with counts and labels, such as the output of integrate"
    )
    add("-o", "--output", required=True, type=Path, help="model file to write, by convention .inmf.h5")
    add(
        "-l", "--labels", required=True, action="append", metavar="COLUMN", help="obs column of labels; may be repeated"
    )
    add("--basis", metavar="KEY", help="obsm key of the layout (default: X_umap, or else a new one)")
    add(
        "-b",
        "--batch-key",
        action="append",
        metavar="COLUMN",
        help="fit with these batches (default: use the stored fit)",
    )
    add("--layer", help="layer that holds the counts, or 'raw' (default: where the fit found them, or X)")
    add("-j", "--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--seed", type=int, default=0, metavar="N", help="random seed (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace an existing model file")
    return parser


def run(options: argparse.Namespace) -> None:
    """Open, fit if asked, and save the model."""
    if options.output.exists() and not options.overwrite:
        raise FileExistsError(f"{options.output} exists. Pass --overwrite to replace it.")

    from .. import get, io, tl
    from .._annotated.checks import check_key
    from .._annotated.inmf import DEFAULT_KEY, embedding_key, fit_keys
    from ..io._replace import check_target

    check_target(options.output, [options.atlas])
    adata, common = io.open(options.atlas), {"layer": options.layer, "n_jobs": options.n_jobs, "rng": options.seed}
    for name in options.labels:
        check_key(name, adata.obs.columns, "the atlas's obs")
    keys = fit_keys(adata)
    if options.batch_key:
        tl.inmf(adata, options.batch_key, **common)
    elif not keys:
        raise ValueError(f"{options.atlas} holds no fit. Pass --batch-key, the obs column of each cell's batch.")
    key = keys[0] if len(keys) == 1 and not options.batch_key else DEFAULT_KEY
    if (basis := options.basis or "X_umap") not in adata.obsm and not options.basis:
        tl.layout(adata, use_rep=embedding_key(key), n_jobs=options.n_jobs, rng=options.seed)
    io.save_model(model := get.model(adata, key, labels=options.labels, basis=basis, **common), options.output)
    print(f"Wrote {model!r} to {options.output}.")
