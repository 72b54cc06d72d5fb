"""`scintegrate match`: from two modalities to one file in which their cells are paired."""

import argparse
from pathlib import Path
from typing import Any

_FORMULA_START = r"^(?=[=+\-@\t\r])"


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "match cells across modalities that share no features"
    parser = subparsers.add_parser("match", help=summary, description=f"{summary.capitalize()}, by Synmatch.")
    add = parser.add_argument
    each = {"action": "append", "metavar": "KEY"}
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="one .h5mu file, or two .h5ad files")
    add("-o", "--output", required=True, type=Path, help=".h5mu to write; may be the input, if there is one")
    add("-m", "--modalities", nargs=2, metavar="NAME", help="the two to match, or names for the two files")
    add("--use-rep", **each, help="obsm key or X; give it twice for one each (default: X_lsi, X_pca or a narrow X)")
    add("--known-pairs", type=Path, metavar="TABLE", help="hint: CSV or TSV of cell names, headed by the modalities")
    add("--label-key", **each, help="hint: obs column that labels some cells of both modalities")
    add("--shared-rep", **each, help="hint: obsm key whose columns mean the same in both modalities")
    add("--capacity", type=int, metavar="N", help="most partners of a cell of the smaller modality (default: 1)")
    add("--match-all", action="store_true", help="pair cells even when nothing like them is left")
    add("--flavor", choices=["default", "paper"], help="paper is the published method")
    add("--transfer", **each, default=[], help="obs column, feature or matrix to carry to the second modality")
    add("--table", type=Path, metavar="CSV", help="also write the pairs and their confidence as a table")
    add("--key-added", metavar="KEY", help="name of the result (default: synmatch)")
    add("-j", "--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--seed", type=int, dest="rng", metavar="N", help="random seed (default: 0)")
    add("--overwrite", action="store_true", help="replace existing outputs that are not the input")
    return parser


def run(options: argparse.Namespace) -> None:
    """Open, match and save."""
    _check_paths(options)

    from .. import get, io, tl
    from .._annotated.matching import DEFAULT_KEY
    from .._annotated.modalities import modality_pair
    from ..io._replace import check_target, replacing
    from ..io._write import check_output

    mdata = _open(options.inputs, options.modalities)
    check_output(mdata, options.output)
    if options.table:
        check_target(options.table)
    pair, key = modality_pair(mdata, options.modalities), options.key_added or DEFAULT_KEY
    settings = {
        name: value for name in ("capacity", "flavor", "n_jobs", "rng") if (value := getattr(options, name)) is not None
    }
    for name in ("use_rep", "label_key", "shared_rep"):
        if keys := getattr(options, name):
            settings[name] = keys[0] if len(keys) == 1 else keys
    if options.known_pairs:
        settings["known_pairs"] = _read_pairs(options.known_pairs, pair)
    tl.synmatch(mdata, pair, allow_unmatched=False if options.match_all else None, key_added=key, **settings)
    for carried in options.transfer:
        tl.transfer(mdata, carried, source=pair[0], target=pair[1], matching_key=key)
    pairs = get.pairs(mdata, matching_key=key)
    io.write(mdata, options.output)
    if options.table:
        # A leading apostrophe keeps a spreadsheet from running a name as a formula.
        text = pairs.assign(
            **{name: pairs[name].astype(str).str.replace(_FORMULA_START, "'", regex=True) for name in pair}
        )
        text.columns = text.columns.str.replace(_FORMULA_START, "'", regex=True)
        with replacing(options.table) as path:
            text.to_csv(path, index=False, float_format="%.3f")
    print(
        f"Wrote {len(pairs):,} pairs to {options.output}, with a mean confidence of {pairs['confidence'].mean():.2f}."
    )


def _check_paths(options: argparse.Namespace) -> None:
    inputs = [path.resolve() for path in options.inputs]
    if len(inputs) > 2 or (len(inputs) == 1 and inputs[0].suffix == ".h5ad"):
        raise ValueError("Give one .h5mu file, or two .h5ad files.")
    if options.table and options.table.resolve() in [*inputs, options.output.resolve()]:
        raise ValueError(f"--table needs a file of its own, but is {options.table}.")
    for path in filter(None, (options.output, options.table)):
        if path.exists() and not options.overwrite and [path.resolve()] != inputs:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")


def _open(paths: list[Path], names: list[str] | None) -> Any:
    import anndata
    import mudata

    if len(paths) == 1:
        return mudata.read_zarr(paths[0]) if paths[0].is_dir() else mudata.read_h5mu(paths[0], backed=True)
    names = names or [path.stem for path in paths]
    if names[0] == names[1]:
        raise ValueError(f"Both modalities would be called {names[0]!r}. Name them with --modalities.")
    return mudata.MuData({name: anndata.read_h5ad(path, backed="r") for name, path in zip(names, paths, strict=True)})


def _read_pairs(path: Path, pair: tuple[str, str]) -> list[tuple[str, str]]:
    import csv

    import pandas as pd

    form = f"Its first line must name the modalities, as in '{pair[0]},{pair[1]}', and each other line two cells."
    try:
        table = pd.read_csv(
            path, sep=None, engine="python", header=None, dtype=str, na_filter=False, encoding="utf-8-sig"
        )
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path} as a UTF-8 table: {error}. {form}") from error
    header, *rows = [[text.strip() for text in row] for row in table.fillna("").to_numpy() if "".join(row).strip()] or [
        []
    ]
    header = [name.casefold() for name in header]
    if any(header.count(name.casefold()) != 1 for name in pair):
        raise ValueError(f"{path} starts with {header}. {form}")
    if not rows:
        raise ValueError(f"{path} lists no pairs. {form}")
    first, second = (header.index(name.casefold()) for name in pair)
    return [(row[first], row[second]) for row in rows]
