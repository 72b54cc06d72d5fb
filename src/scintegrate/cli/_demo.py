"""`scintegrate demo`: a first integration, on simulated batches."""

import argparse
import time
from pathlib import Path
from typing import Any

_FORMATS = (".png", ".pdf", ".svg")
_COMPOSITION = [[4, 3, 2, 2, 1, 0], [3, 3, 2, 0, 2, 2], [2, 4, 0, 2, 2, 2]]


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "integrate simulated batches, and draw them before and after"
    parser = subparsers.add_parser("demo", help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("demo.png"), help=".png, .pdf or .svg to write (default: demo.png)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    return parser


def run(options: argparse.Namespace) -> None:
    """Simulate, fit and draw."""
    output = options.output
    if output.suffix.lower() not in _FORMATS:
        raise ValueError(f"The output must end in one of {', '.join(_FORMATS)}, but is {output}.")
    if output.exists() and not options.overwrite:
        raise FileExistsError(f"{output} exists. Pass --overwrite to replace it.")

    import matplotlib.pyplot as plt

    from .. import datasets, metrics, pl, tl
    from ..io._replace import check_target, replacing

    check_target(output)
    adata = datasets.simulate_batches(1200, composition=_COMPOSITION)
    print(f"Simulated {adata.n_obs:,} cells in 3 batches, each of which lacks one of 6 cell types.", flush=True)
    start = time.perf_counter()
    tl.inmf(adata, "batch")
    print(f"Integrated them in {time.perf_counter() - start:.1f} s. A first run also compiles the code.", flush=True)
    report = metrics.by_label(adata, "cell_type")
    mixed, merged = (~report["unmixed"]).sum(), report["merged"].sum()
    print(
        f"{mixed} of {len(report)} cell types mixed across batches, and {merged} merged with another type.", flush=True
    )
    figure: Any = pl.integration(adata, "cell_type", layout="tsne", return_fig=True)
    with replacing(output) as path:
        figure.savefig(path, format=output.suffix[1:].lower(), dpi=150)
    plt.close(figure)
    print(f"Wrote {output}.")
