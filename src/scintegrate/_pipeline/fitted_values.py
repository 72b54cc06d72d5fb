"""Finding where the values of a fit are now, and what was done to them since."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.batches import Batches
from .._annotated.cells import embedding_of, fit_params, has_embedding
from .._annotated.counts import (
    RAW,
    Counts,
    Data,
    Member,
    datasets_of,
    layer_names,
    objects_of,
    pick_matrix,
    read_counts,
)
from .._annotated.inmf import StoredResult, changes_since_fit, find_genes, load_result, total_key, with_unmeasured
from .._blocks.logged import LARGEST_LOGARITHM, first_cells
from .._blocks.recover import Recovery, Unscaled, find_log, find_recovery, is_constant, looks_unchanged, row_sums
from .._blocks.rows import Rows
from .._blocks.stack import Part, StackedMatrix
from .._inmf.flavors import FLAVORS
from .._inmf.preprocess.scaling import gain_of
from .._numerics.mixing import cross_counts
from .._numerics.scores import principal_components
from .expression import TARGET_SUM, Expression, Scale, reader_of, unrecoverable

logger = logging.getLogger("scintegrate")
_PCA_KEY = "X_pca"
_PROBED_CELLS = 64
_DRIFT = 0.05  # dropping rarely detected genes changes less, and keeping the variable ones far more
# These are counts within the stored totals too, so once genes are dropped only the name tells them from the fitted.
_PARTIAL_COUNTS = {"spliced", "unspliced", "ambiguous", "nascent", "mature"}
# Where kinds of values are mixed, only those that are nearest to expression are read as such.
_DISTANCE_FROM_EXPRESSION = {"counts": 0, "normalized": 0, "scaled": 1, "methylation": 2}


def open_expression(
    data: Data, batches: Batches, layer: str | None, n_jobs: int | None, key: str, genes: pd.Index | None = None
) -> Expression:
    """Find the values of the fit `key`: in `layer`, or else where they were fitted, or else wherever they are now.

    The fitted matrix gives way to a wider one only if it lacks some of `genes`. Without a fit, X is tried first.
    """
    result = None
    with suppress(KeyError, ValueError):  # any embedding can be scored, whatever became of a fit
        stored = load_result(data, key)
        result = stored if len(stored.H) == len(batches.codes) else None
    first = fit_params(data, key).get("layer") if layer is None else layer
    present = [[None] * (adata.X is not None) + layer_names(adata) for adata in objects_of(data)]
    shared = [name for name in present[0] if all(name in names for names in present)]
    others = [name for name in shared if layer is None and name != first and name not in _PARTIAL_COUNTS]
    batch_key = result.params["batch_key"] if result and datasets_of(data) is None else None

    found, causes = {}, []
    for name in [first] * (first in shared or not others) + others:
        where = "X" if name is None else ".raw" if name == RAW else f"layers[{name!r}]"
        counts = read_counts(data, batch_key, name)
        counts = _as_fitted(counts, result, key) if result else counts
        try:
            found[where] = _Candidate(counts, name, result, key, name == first, layer is not None).open(batches, n_jobs)
        except ValueError as error:
            causes.append(f"In {where}: {error}")
        else:
            if name == first and (genes is None or genes.isin(counts.genes).all()):
                break
    if not found:
        raise unrecoverable(" ".join([f"The layer {first!r} is gone."] * (first not in shared) + causes[:3]))
    where = max(found, key=lambda where: len(found[where].counts.genes))
    logger.info("Reading expression from %s.", where)
    return found[where]


@dataclass(frozen=True)
class _Candidate:
    """A matrix that may hold the values of a fit."""

    counts: Counts
    layer: str | None
    result: StoredResult | None
    key: str
    expected: bool
    """Whether it is where the values should be. Any other must prove that it holds them."""
    chosen: bool
    """Whether the caller named it, so that it may hold other counts than were fitted."""
    unscaled: bool = False

    def open(self, batches: Batches, n_jobs: int | None) -> Expression:
        """Return the matrix as the values of the fit, or raise the reason why it is not."""
        try:
            return self._open(batches, n_jobs)
        except ValueError:
            if not self.expected or not any({"mean", "std"} <= set(each.var.columns) for each in self.counts.members):
                raise
        parts = [Part(self._before_scaling(each), each.adata.n_obs, each.columns) for each in self.counts.members]
        counts = replace(self.counts, matrix=StackedMatrix(parts, len(self.counts.genes)))
        return replace(self, counts=counts, unscaled=True)._open(batches, n_jobs)

    def _before_scaling(self, member: Member) -> object:
        matrix, var = pick_matrix(member.adata, self.layer)[0], member.var
        return Unscaled(matrix, np.asarray(var["mean"]), np.asarray(var["std"])) if "std" in var else matrix

    def _open(self, batches: Batches, n_jobs: int | None) -> Expression:
        result, members, n_cells = self.result, self.counts.members, len(batches.codes)
        kinds, places = np.unique(result.values.astype(str) if result else ["counts"], return_inverse=True)
        codes = places[result.batches.codes] if result else np.zeros(n_cells, np.intp)
        totals = np.full(n_cells, np.inf, np.float32)
        if result and result.totals is not None:  # those of methylation were taken after reversing it
            np.copyto(totals, result.totals, where=(kinds != "methylation")[codes])
        owners = np.repeat(np.arange(len(members)), [member.adata.n_obs for member in members])
        apart = batches.codes * np.isinf(totals)  # without totals each batch is judged alone, as files get concatenated
        parts = np.unique((owners * len(kinds) + codes) * len(batches) + apart, return_inverse=True)[1]

        recoveries, scales = [], []
        with reader_of(self.counts, n_jobs) as reader:
            probes = first_cells(reader.source, parts, _PROBED_CELLS)
        for part, (rows, cells) in probes.items():
            member, kind = members[owners[rows[0]]], kinds[codes[rows[0]]]
            stated = float(np.log(member.adata.uns.get("log1p", {}).get("base") or np.e))
            way, known = self._recovery(member, cells, totals[rows], kind, stated)
            if not known:
                totals[parts == part] = np.inf
            recoveries.append(way)
            scale = Scale(kind == "counts", kind == "counts")
            if kind == "normalized":
                scale = _scale_of(way.apply(cells, totals[rows]), totals[rows], stated, mixed="counts" in kinds)
            scales.append(scale)
        distances = np.array([_DISTANCE_FROM_EXPRESSION[kind] for kind in kinds])
        measured = _measured_by(self.counts, batches)
        measured[batches.codes[(distances > distances.min())[codes]]] = False
        expression = Expression(self.counts, measured, parts, np.array(recoveries), np.array(scales), totals, n_jobs)
        if result and result.totals is None and not self.chosen and not _has_all_genes(expression, result):
            raise ValueError(f"Genes were dropped, and the result has no totals in obs[{total_key(self.key)!r}].")
        return expression

    def _recovery(self, member: Member, cells: Rows, totals: NDArray, kind: str, log: float) -> tuple[Recovery, bool]:
        """Return the way back for these cells of one part, and whether the stored totals apply to what it gives."""
        steps, dropped = changes_since_fit(member, self.key)
        steps = steps - {"scale"} if self.unscaled else steps
        steps = steps if self.layer is None else set()  # scanpy does not record which matrix it changed
        counts = kind == "counts"
        if np.isfinite(totals).all():
            if way := find_recovery(cells, totals, log, counts=counts, all_genes=not dropped):
                return way, True
            if dropped and self.expected and not steps and looks_unchanged(cells, totals, counts=counts):
                return Recovery(), True
            if dropped or not self.chosen:
                done = f" by scanpy's {' and '.join(sorted(steps))}" * bool(steps)
                raise ValueError(
                    f"The values were changed{done}, in a way that does not lead back to the totals of the fit"
                    + (", and genes were dropped." if dropped else ".")
                )
        if not counts and self.expected:
            return Recovery(), False
        if counts and (found := find_log(cells, log)) is not None:
            return Recovery(found), False
        if not self.expected or "scale" in steps:
            raise ValueError("The values are neither counts nor their logarithms.")
        return Recovery(log * ("log1p" in steps and log * cells.values.max(initial=0) < LARGEST_LOGARITHM)), False


def _as_fitted(counts: Counts, result: StoredResult, key: str) -> Counts:
    """Return the counts with the batches of a result, and with what it took each to have measured."""
    model, measured = result.model, _measured_by(counts, result.batches)
    if not result.projected:  # all that release 0.1.0 stored of it
        for own, fitted in zip(measured, model.measured, strict=True):
            own[counts.genes.isin(model.genes[~fitted])] = False
    return with_unmeasured(replace(counts, batches=result.batches, measured=measured), key)


def _measured_by(counts: Counts, batches: Batches) -> NDArray[np.bool_]:
    """Return batches x genes, for other batches than those of the counts."""
    origins = cross_counts(batches.codes, counts.batches.codes, (len(batches), len(counts.batches)))
    return sparse.csr_array(origins) @ ~counts.measured == 0


def _has_all_genes(expression: Expression, result: StoredResult) -> bool:
    """Tell, for a result without totals, whether batches that are whole still give their fitted sums of squares."""
    model, codes = result.model, result.batches.codes
    if result.projected:
        return True
    whole = (np.bincount(codes, minlength=len(model.batches)) == model.n_cells) & (model.values == "counts")
    columns, flavor = find_genes(model, expression.counts.genes), FLAVORS[model.flavor]
    if not whole.any():
        return (columns[model.measured[codes[0]]] < 0).mean() < _DRIFT or "counts" not in model.values
    gain = gain_of(model.scale) * model.measured * (flavor.target_sum / TARGET_SUM)
    energy = 0.0
    for cells, rows in expression.chunks(log=flavor.log, columns=columns, rows=np.flatnonzero(whole[codes])):
        energy += np.square(rows.values * gain[rows.of_values(codes[cells]), rows.genes]).sum()
    return bool(abs(energy / model.energy[whole].sum() - 1) < _DRIFT)


def _scale_of(cells: Rows, totals: NDArray, stated: float, *, mixed: bool) -> Scale:
    """Return the scale of values that were declared as normalised. Shares are shown as counts are, if beside them."""
    if is_constant(np.where(np.isfinite(totals), totals, row_sums(cells))):
        return Scale(True, mixed)
    if (log := find_log(cells, stated)) is None:
        log = stated * (stated * cells.values.max(initial=0) < LARGEST_LOGARITHM)
    return Scale(False, False, log)


def unintegrated(
    data: Data, batches: Batches, rows: NDArray, obsm_key: str | None, layer: str | None, n_jobs: int | None, key: str
) -> NDArray[np.float32]:
    """Return these ascending rows before integration: from `obsm_key`, or else `X_pca`, or else a PCA of them."""
    # Each of several objects would have a PCA of its own, with axes that cannot be compared.
    if obsm_key is None and layer is None and datasets_of(data) is None and has_embedding(data, _PCA_KEY):
        logger.info("Using obsm[%r] as the data before integration.", _PCA_KEY)
        obsm_key = _PCA_KEY
    if obsm_key is not None:
        return embedding_of(data, obsm_key, rows)
    return principal_components(open_expression(data, batches, layer, n_jobs, key).variable_genes(rows, log=True))
