"""`scintegrate match`: from several modalities to one file in which their cells are paired."""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

_FORMULA_START = r"^(?=[=+\-@\t\r])"


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    """Add this subcommand's arguments."""
    summary = "match cells across modalities, through linked features and shape"
    parser = subparsers.add_parser("match", help=summary, description=f"{summary.capitalize()}, by Synmatch.")
    add = parser.add_argument
    each = {"action": "append", "metavar": "KEY"}
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="one .h5mu file, or several .h5ad files")
    add("-o", "--output", required=True, type=Path, help=".h5mu to write; may be the input, if there is one")
    add("-m", "--modalities", nargs="+", metavar="NAME", help="those to match, or names for the files")
    add("--genes", type=Path, metavar="FILE", help="GTF file or table of the genes' places, to link peaks to them")
    add("--links", type=Path, metavar="TABLE", help="CSV or TSV of linked features, headed by the modalities")
    add("--no-links", action="store_true", help="match by shape and hints alone")
    add("--layer", **each, help="layer that holds the counts, or X; give it once for all or once for each")
    add("--batch-key", **each, help="obs column of batches to correct within a modality; '' for none")
    add("--use-rep", **each, help="obsm key or X; once for all or once for each (default: X_lsi, X_pca or computed)")
    add("--known-pairs", type=Path, metavar="TABLE", help="hint: CSV or TSV of cell names, headed by the modalities")
    add("--label-key", **each, help="hint: obs column that labels some cells of both modalities")
    add("--shared-rep", **each, help="hint: obsm key whose columns mean the same in both modalities")
    add("--capacity", type=int, metavar="N", help="most partners of a cell of the smaller modality (default: 1)")
    add("--match-all", action="store_true", help="pair cells even when nothing like them is left")
    add("--flavor", choices=["default", "paper"], help="paper is the published method")
    add("--transfer", **each, default=[], help="obs column, feature or matrix to carry from the first modality")
    add("--table", type=Path, metavar="CSV", help="also write the pairs and their confidence as a table")
    add("--key-added", metavar="KEY", help="name of the result (default: synmatch)")
    add("-j", "--n-jobs", type=int, metavar="N", help="threads (default: all cores)")
    add("--seed", type=int, dest="rng", metavar="N", help="random seed (default: 0)")
    add("--overwrite", action="store_true", help="replace existing outputs that are not the input")
    return parser


def run(options: argparse.Namespace) -> None:
    """Open, match and save."""
    _check_paths(options)

    import pandas as pd

    from .. import get, io, tl
    from .._annotated.matching import DEFAULT_KEY
    from .._annotated.modalities import modality_names
    from ..io._replace import check_target, replacing
    from ..io._write import check_output

    for path in filter(None, (options.output, options.table)):
        check_target(path, [*options.inputs, *filter(None, (options.genes, options.links, options.known_pairs))])
    mdata = _open(options.inputs, options.modalities)
    check_output(mdata, options.output)
    names, key = modality_names(mdata, options.modalities), options.key_added or DEFAULT_KEY
    tl.synmatch(mdata, names, key_added=key, **_settings(options, mdata, names))
    for carried, target in product(options.transfer, names[1:]):
        tl.transfer(mdata, carried, source=names[0], target=target, matching_key=key)
    pairs = pd.concat([get.pairs(mdata, (names[0], other), matching_key=key) for other in names[1:]])
    io.write(mdata, options.output)
    if options.table:
        # A leading apostrophe keeps a spreadsheet from running a name as a formula.
        cells = {name: pairs[name].astype("string").str.replace(_FORMULA_START, "'", regex=True) for name in names}
        text = pairs.assign(**cells)[[*names, "confidence"]]
        text.columns = text.columns.str.replace(_FORMULA_START, "'", regex=True)
        with replacing(options.table) as path:
            text.to_csv(path, index=False, float_format="%.3f")
    print(
        f"Wrote {len(pairs):,} pairs to {options.output}, with a mean confidence of {pairs['confidence'].mean():.2f}."
    )


def _settings(options: argparse.Namespace, mdata: Any, names: list[str]) -> dict[str, Any]:
    """Return the arguments of `tl.synmatch` that were given."""
    from .. import pp
    from .._annotated.features.values import kind_of
    from .._annotated.modalities import for_each

    given: dict[str, Any] = vars(options) | {"allow_unmatched": False if options.match_all else None}
    settings = {
        name: given[name]
        for name in ("capacity", "flavor", "allow_unmatched", "n_jobs", "rng")
        if given[name] is not None
    }
    for name in ("use_rep", "layer", "batch_key", "label_key", "shared_rep"):
        if keys := [None if (name, key) == ("layer", "X") else key or None for key in given[name] or ()]:
            settings[name] = keys[0] if len(keys) == 1 else keys
    if options.known_pairs:
        settings["known_pairs"] = _read_table(options.known_pairs, names, "cells", ())
    if sum(map(bool, (options.genes, options.links, options.no_links))) > 1:
        raise ValueError("Give only one of --genes, --links and --no-links.")
    if options.genes:
        layers = dict(zip(names, for_each("layer", settings.get("layer"), names, mdata), strict=True))
        peaks = {name for name in names if kind_of(mdata.mod[name].var, name) == "peaks"}
        pairs = [(names[0], other) for other in names[1:] if peaks & {names[0], other}] or [(names[0], names[1])]
        settings["links"] = [pp.link_features(mdata, pair, genes=options.genes, layer=layers) for pair in pairs]  # type: ignore[arg-type]
    elif options.links or options.no_links:
        settings["links"] = options.links and _read_table(options.links, names, "features", ("weight", "sign"))
    return settings


def _check_paths(options: argparse.Namespace) -> None:
    inputs = [path.resolve() for path in options.inputs]
    if len(inputs) == 1 and inputs[0].suffix == ".h5ad":
        raise ValueError("Give one .h5mu file, or at least two .h5ad files.")
    if options.table and options.table.resolve() in [
        *inputs,
        options.output.resolve(),
        *(path.resolve() for path in (options.genes, options.links) if path),
    ]:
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
    if len(set(names)) != len(paths) or len(names) != len(paths):
        raise ValueError(f"The {len(paths)} files would be called {names}. Give each its own name with --modalities.")
    return mudata.MuData({name: anndata.read_h5ad(path, backed="r") for name, path in zip(names, paths, strict=True)})


def _read_table(path: Path, names: list[str], items: str, extra: tuple[str, ...]) -> Any:
    """Return the columns of text that are headed by the modalities or by `extra`, with empty fields missing."""
    import csv

    import pandas as pd

    form = f"Its first line must name the modalities, as in '{names[0]},{names[1]}', and each other line two {items}."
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
    columns = {name: header.index(name.casefold()) for name in (*names, *extra) if header.count(name.casefold()) == 1}
    if names[0] not in columns or not columns.keys() & set(names[1:]):
        raise ValueError(f"{path} starts with {header}. {form}")
    if not rows:
        raise ValueError(f"{path} lists no pairs. {form}")
    return pd.DataFrame({name: [row[place] or None for row in rows] for name, place in columns.items()}, dtype=object)
