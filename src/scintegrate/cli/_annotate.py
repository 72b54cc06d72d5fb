"""`scintegrate annotate`: from files of counts to one file with a reference's labels and layout."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "label new cells from a reference file"
    parser = subparsers.add_parser("annotate", help=summary, description=f"{summary.capitalize()}, and lay them out.")
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="QUERY", help="counts, in any form that integrate takes")
    add("-r", "--reference", required=True, type=Path, metavar="FILE", help="model file from 'scintegrate reference'")
    add("-o", "--output", required=True, type=Path, help=".h5ad or .zarr to write; may be the input, if there is one")
    add(
        "-b",
        "--batch-key",
        action="append",
        metavar="COLUMN",
        help="obs column of batches (default: files, or an obvious column)",
    )
    add("--layer", help="layer that holds the counts, or 'raw' (default: X)")
    add("--values", choices=["counts", "normalized", "scaled"], help="what the matrix holds (default: checked counts)")
    add("--min-coverage", type=float, metavar="SHARE", help="least share of the model's genes (default: 0.2)")
    add("-j", "--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--memory-limit", metavar="SIZE", help="memory that the work may take, such as 2GB")
    add("--scratch-dir", type=Path, metavar="FOLDER", help="folder for scratch data (default: the system's)")
    add("--compression", choices=["gzip", "lzf"], help="for an .h5ad output")
    add("--overwrite", action="store_true", help="replace an existing output that is not the input")
    return parser


def run(options: argparse.Namespace) -> None:
    """Open, project, save, and say what was found."""
    inputs, output = options.inputs, options.output
    if output.resolve() == options.reference.resolve():
        raise ValueError(f"The output would replace the reference {output}. Choose another name.")
    if output.exists() and not options.overwrite and [output.resolve()] != [path.resolve() for path in inputs]:
        raise FileExistsError(f"{output} exists. Pass --overwrite to replace it.")

    from .. import get, io, tl
    from .._annotated.counts import files_key
    from .._annotated.labels import transferred_key
    from ..io._replace import check_target
    from ..io._write import check_output

    check_target(output, [*inputs, options.reference])
    model = io.load_model(options.reference)
    if model.reference is None or not model.reference.labels:
        raise ValueError(f"{options.reference} holds no labels. Write it with 'scintegrate reference ATLAS --labels'.")
    query = io.open(inputs if len(inputs) > 1 else inputs[0], layer=options.layer)
    check_output(query, output)
    passed = ("values", "min_coverage", "n_jobs", "memory_limit", "scratch_dir")
    settings = {name: value for name in passed if (value := getattr(options, name)) is not None}
    tl.project(query, model, batch_key=options.batch_key or files_key(query), **settings)
    io.write(query, output, compression=options.compression)
    print(f"Wrote {query.n_obs:,} cells to {output}.")
    for name in (transferred_key(labels.key) for labels in model.reference.labels):
        print(f"\n{query.obs[name].value_counts(dropna=False).loc[lambda cells: cells > 0].to_string()}")
        if len(groups := get.unknown(query, name)):
            print(f"\n{groups.to_string(float_format='{:.1%}'.format)}")
