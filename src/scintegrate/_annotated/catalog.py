"""Tables of gene programs from elsewhere: a data frame, or a text file such as cNMF writes."""

import csv
import os
from typing import TypeAlias

import numpy as np
import pandas as pd

from .checks import listed
from .gene_names import differing_form

Catalog: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_catalog(catalog: Catalog) -> pd.DataFrame:
    """Return the table with text labels and finite numbers, whichever way round it is."""
    if isinstance(catalog, str | os.PathLike):
        catalog = _read_file(catalog)
    if not isinstance(catalog, pd.DataFrame):
        raise TypeError(f"Programs must be a DataFrame or the path of a table, but got {type(catalog).__name__}.")
    if catalog.empty:
        raise ValueError("The table of programs is empty. It needs a header, and names in its first column.")
    rows, columns = (pd.Index([str(name).strip() for name in axis], dtype=object) for axis in catalog.axes)
    for names in (rows, columns):
        if "" in names:
            raise ValueError(
                "The table of programs has a row or a column without a name. Names must fill its first line and its "
                "first column, with no title above them."
            )
        if names.has_duplicates:
            raise ValueError(f"The table of programs repeats {listed(names[names.duplicated()].unique())}.")
    cells = catalog.to_numpy()
    values = np.asarray(pd.to_numeric(cells.ravel(), errors="coerce"), float).reshape(cells.shape)
    if len(faults := np.argwhere(~np.isfinite(values))):
        row, column = faults[0]
        raise ValueError(
            f"The table of programs holds {str(cells[row, column])!r} in row {rows[row]!r}, column "
            f"{columns[column]!r}. Every entry must be a plain number such as 0.25, and 0 where a program lacks a gene."
        )
    return pd.DataFrame(values, rows, columns)


def _read_file(path: str | os.PathLike[str]) -> pd.DataFrame:
    try:  # as text and without a header, since pandas would rename repeats and take the gene NA for a gap
        cells = pd.read_csv(
            path, sep=None, engine="python", header=None, dtype=str, keep_default_na=False, encoding="utf-8-sig"
        )
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is not a table in UTF-8 with one header line, and names in its first column: {error}"
        ) from error
    filled = cells.fillna("").to_numpy(object) != ""
    text = cells.to_numpy(object)[filled.any(axis=1)][:, filled.any(axis=0)]
    return pd.DataFrame(text[1:, 1:], text[1:, 0], text[0, 1:]) if text.size else pd.DataFrame()


def by_program(table: pd.DataFrame, genes: pd.Index) -> pd.DataFrame:
    """Return programs x genes: the genes are on the axis that has more of these names."""
    in_rows, in_columns = (axis.isin(genes).sum() for axis in table.axes)
    if not in_rows + in_columns:
        own = max(table.axes, key=len)
        cause = differing_form(own, genes, ("the programs", "the data")) or ""
        raise ValueError(f"None of the programs' genes ({listed(own, 3)}) is among {listed(genes, 3)}. {cause}".strip())
    return table.T if in_rows > in_columns else table
