"""`scintegrate integrate`: from files of counts to one file with an aligned embedding."""

import argparse
from pathlib import Path
from typing import Any

from ._report import cluster_and_lay_out, noting_warnings

_FILE_COLUMN = "dataset"


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "integrate batches that share genes"
    parser = subparsers.add_parser("integrate", help=summary, description=f"{summary.capitalize()}, by iNMF.")
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="h5ad, zarr, loom, 10x .h5 or matrix folder, or table")
    add("-o", "--output", required=True, type=Path, help=".h5ad or .zarr to write; may be the input, if there is one")
    add(
        "-b", "--batch-key", action="append", metavar="COLUMN", help="obs column of batches (default: each file is one)"
    )
    add("--keep", action="append", metavar="COLUMN", help="obs column of conditions, whose differences are kept")
    add("--label-key", metavar="COLUMN", help="obs column of cell types, where some are known")
    add("--strength", type=float, metavar="SHARE", help="share of the correction to make, from 0 to 1 (default: 1)")
    add("--label", default=_FILE_COLUMN, metavar="COLUMN", help="new obs column of files (default: %(default)s)")
    add("--assay-key", metavar="COLUMN", help=f"obs column of assays, such as '{_FILE_COLUMN}' if each file is one")
    add("--layer", help="layer that holds the counts, or 'raw' (default: X)")
    add("--values", choices=["counts", "normalized", "scaled"], help="what the matrix holds (default: checked counts)")
    add(
        "--flavor",
        choices=["anchored", "liger2", "linear"],
        help="liger2 is the published method, and linear is for gene programs (default: anchored)",
    )
    add("-k", "--n-comps", type=int, metavar="K", help="number of factors (default: the flavor's)")
    add("--lam", type=float, help="penalty on the batch-specific factors (default: 5)")
    add("--n-top-genes", type=int, metavar="N", help="genes to select (default: those marked highly_variable, or 2000)")
    add("--max-iter", type=int, metavar="N", help="most passes over the cells (default: 100)")
    add("-j", "--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--memory-limit", metavar="SIZE", help="memory that the fit may take, such as 2GB")
    add("--scratch-dir", type=Path, metavar="FOLDER", help="folder for scratch data (default: the system's)")
    add("--seed", type=int, dest="rng", metavar="N", help="random seed (default: 0)")
    add("--compression", choices=["gzip", "lzf"], help="for an .h5ad output")
    add("--report", type=Path, metavar="FILE.html", help="also cluster and lay out, and write one page about it all")
    add("--overwrite", action="store_true", help="replace an existing output that is not the input")
    return parser


def run(options: argparse.Namespace) -> None:
    """Open, fit and save."""
    inputs, output, report = options.inputs, options.output, options.report
    if output.exists() and not options.overwrite and output.resolve() not in [path.resolve() for path in inputs]:
        raise FileExistsError(f"{output} exists. Pass --overwrite to replace it.")
    if report is not None and report.exists() and not options.overwrite:
        raise FileExistsError(f"{report} exists. Pass --overwrite to replace it.")

    from .. import io, tl
    from .._annotated.checks import listed
    from .._annotated.counts import files_key
    from ..io._replace import check_target
    from ..io._write import check_output

    check_target(output, inputs)
    if report is not None:
        from ..pl import _report

        _report.check_report(report)
    adata = io.open(inputs if len(inputs) > 1 else inputs[0], layer=options.layer, label=options.label)
    if not options.batch_key and files_key(adata) != options.label:
        raise ValueError(
            f"One input needs --batch-key, the obs column of each cell's batch. There is {listed(adata.obs.columns)}."
        )
    check_output(adata, output)
    passed = "assay_key values flavor n_comps lam n_top_genes max_iter n_jobs memory_limit scratch_dir rng".split()  # noqa: SIM905
    passed += ["keep", "label_key", "strength"]
    settings = {name: value for name in passed if (value := getattr(options, name)) is not None}
    with noting_warnings() as noted:
        tl.inmf(adata, options.batch_key or options.label, **settings)
        stored = "" if report is None else f", {cluster_and_lay_out(adata, settings)}"
    io.write(adata, output, compression=options.compression)
    print(f"Wrote {adata.n_obs:,} cells to {output}, with the embedding in obsm['X_inmf']{stored}.")
    if report is not None:
        _report.report(adata, report, warnings=noted, n_jobs=options.n_jobs)
        print(f"Wrote {report}.")
