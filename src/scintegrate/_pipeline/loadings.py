"""One pass over the fitted values, for every gene's loadings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import Batches
from .._annotated.cells import fitted_cells
from .._annotated.checks import listed
from .._annotated.counts import Data
from .._annotated.factors import factor_names
from .._annotated.inmf import StoredResult, load_result
from .._blocks.rows import Rows, read_only
from .._inmf.analysis.loadings import GeneRegression, factor_masses
from .._numerics.groups import add_moments
from .design import present_batches
from .expression import Expression
from .fitted_values import open_expression


class LoadingsPass:
    """Reads the values of a fit once, and lets another step see the chunks on the way."""

    def __init__(self, result: StoredResult, key: str, layer: str | None, n_jobs: int | None) -> None:
        self._model = model = result.model
        self.batches: Batches = present_batches(result)
        self.expression: Expression = open_expression(fitted_cells(result), self.batches, layer, n_jobs, key)
        if not self.expression.counts.genes.isin(model.genes).any():
            raise ValueError(
                f"The result {key!r} is stale: none of its genes ({listed(model.genes, 3)}) is in the matrix, so they "
                "were renamed or removed. Run si.tl.inmf again."
            )
        self._regression = GeneRegression(result.H, factor_masses(model), self.batches.codes, self.expression.measured)

    def chunks(self) -> Iterator[tuple[NDArray[np.intp], Rows]]:
        """Yield all cells with their counts per 10,000."""
        measured, complete = self.expression.measured, self.expression.measured.all()
        for cells, rows in self.expression.chunks(log=False):
            batches, seen = self.batches.codes[cells].astype(np.intp), rows
            if not complete:
                seen = rows._replace(values=read_only(rows.values * measured[rows.of_values(batches), rows.genes]))
            add_moments(*seen, batches, self._regression.moments)
            self._regression.add(cells, seen)
            yield cells, rows

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables of `tl.factor_loadings`, once all chunks have been drawn."""
        genes = pd.Index(np.asarray(self.expression.counts.genes, object), dtype=object)
        tables = (pd.DataFrame(values, genes, list(factor_names(self._model))) for values in self._regression.solve())
        return dict(zip(("scores", "expression"), tables, strict=True))


def find_loadings(data: Data, key: str, layer: str | None, n_jobs: int | None) -> dict[str, pd.DataFrame]:
    """Return the tables of `tl.factor_loadings`, without storing them."""
    reading = LoadingsPass(load_result(data, key), key, layer, n_jobs)
    for _ in reading.chunks():
        pass
    return reading.tables()
