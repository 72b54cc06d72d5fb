"""A modality's matrix in bands of rows, normalised as is usual for its kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..._numerics.normalise import centred_logs, log_normalised
from ..counts import pick_matrix
from ..embeddings import in_memory
from .genome import are_regions, has_places
from .names import antigen_share, by_bare_name

Kind = Literal["genes", "proteins", "peaks"]

FEW_FEATURES = 200
_MOST_PROTEINS = 1_000
_ANTIGEN_SHARE = 0.2
_PROTEIN_MODALITIES = {"protein", "proteins", "prot", "adt", "cite", "antibody"}
_SYMBOL_COLUMNS = ("gene_symbols", "gene_symbol", "feature_name", "gene_name", "symbol")
_LARGEST_LOGARITHM = 50
_BAND_VALUES, _BAND_CELLS = 1 << 22, 8_192
_PROBES, _PROBED_CELLS = 4, 64


def var_of(adata: AnnData, layer: str | None) -> pd.DataFrame:
    """Return the table of the features that `layer` holds."""
    var = adata.raw.var if layer is not None and pick_matrix(adata, layer)[2] else adata.var
    return var if isinstance(var, pd.DataFrame) else var.to_memory()


def named_features(var: pd.DataFrame, modality: str) -> dict[str, list[str]]:
    """Return the features under their bare names, and those named by id under their symbols too."""
    found = by_bare_name(var.index, var.index, modality)
    symbols = next((var[name].dropna() for name in _SYMBOL_COLUMNS if name in var), None)
    return found if symbols is None else by_bare_name(pd.Index(symbols), symbols.index, modality) | found


def kind_of(var: pd.DataFrame, modality: str) -> Kind:
    """Tell what the features are. Whatever is neither peaks nor antibodies is treated as genes are."""
    types = set(var["feature_types"].astype(str)) if "feature_types" in var else set()
    if are_regions(var.index) or types == {"Peaks"} or (modality.lower() in ("atac", "peaks") and has_places(var)):
        return "peaks"
    if types == {"Antibody Capture"} or modality.lower() in _PROTEIN_MODALITIES:
        return "proteins"
    few = len(var) <= _MOST_PROTEINS
    return "proteins" if few and antigen_share(named_features(var, modality)) > _ANTIGEN_SHARE else "genes"


@dataclass(frozen=True)
class Features:
    """A matrix, wherever it is stored, and what its columns are."""

    matrix: Any
    names: pd.Index
    kind: Kind
    modality: str

    @classmethod
    def of(cls, adata: AnnData, modality: str, layer: str | None) -> "Features":
        """Take X, a layer or raw."""
        matrix, names, _ = pick_matrix(adata, layer)
        if getattr(matrix, "format", None) == "csc":  # each band would otherwise pass over all of it
            matrix = in_memory(matrix).tocsr()
        return cls(matrix, names, kind_of(var_of(adata, layer), modality), modality)

    def load(self, band: slice) -> Any:
        """Return the values as they are stored."""
        # Plain row slices, since any other index loads the whole of a backed matrix.
        values = in_memory(self.matrix[band.start : band.stop])
        values = sparse.csr_array(values) if sparse.issparse(values) else values
        return (values if band.step in (None, 1) else values[:: band.step]).astype(np.float32, copy=False)

    @cached_property
    def _probe(self) -> sparse.csr_array:
        n = self.matrix.shape[0]
        starts = range(0, n, max(n // _PROBES, _PROBED_CELLS))
        return sparse.vstack([sparse.csr_array(self.load(slice(i, min(i + _PROBED_CELLS, n)))) for i in starts], "csr")

    @cached_property
    def are_counts(self) -> bool:
        """Whether the values need normalising: whole numbers, or a wide matrix of values too large to be logarithms."""
        values, wide = self._probe.data, len(self.names) > FEW_FEATURES
        if not (values >= 0).all():
            return False
        if (values == np.round(values)).all():
            return wide or self.kind != "genes" or bool(values.max(initial=0) > 1)
        return wide and bool(values.max() > _LARGEST_LOGARITHM)

    @property
    def values_per_cell(self) -> float:
        """Return about how many values of a cell are not zero."""
        return max(self._probe.nnz / self._probe.shape[0], 1)

    def bands(self, step: int = 1) -> list[slice]:
        """Return slices that cover the cells, or every `step`-th, each small enough to load."""
        width = self.values_per_cell if self.are_counts and hasattr(self.matrix, "format") else len(self.names)
        n, size = self.matrix.shape[0], int(np.clip(_BAND_VALUES / width, _PROBED_CELLS, _BAND_CELLS))
        return [slice(start, min(start + size, n), step) for start in range(0, n, size)]

    def read(self, band: slice) -> Any:
        """Return the values, which for counts are sparse. Other values may be missing, and then get a typical one."""
        values = self.load(band)
        if self.are_counts:
            values = sparse.csr_array(values)
            if not (np.isfinite(values.data).all() and values.data.min(initial=0) >= 0):
                raise ValueError(
                    f"The counts of {self.modality!r} have negative, infinite or NaN values in cells "
                    f"{band.start} to {band.stop - 1}."
                )
        elif not np.isfinite(values.data if sparse.issparse(values) else values).all():
            values = values.toarray() if sparse.issparse(values) else values
            values = np.where(np.isfinite(values), values, self._typical)
        return values

    @cached_property
    def _typical(self) -> np.ndarray:
        return np.ma.masked_invalid(self._probe.toarray()).mean(axis=0).filled(0).astype(np.float32)

    @property
    def normalisation(self) -> str:
        """Describe what `normalised` does."""
        return "none" if not self.are_counts else "centred logs" if self.kind == "proteins" else "log1p per 10,000"

    def normalised(self, band: slice, mixer: sparse.csr_array | None = None) -> Any:
        """Return normalised values, or their weighted sums by a features x columns `mixer`."""
        values = self.read(band)
        if self.are_counts and self.kind == "proteins":
            values = centred_logs(values.toarray())
        elif self.are_counts and self.kind == "peaks" and mixer is not None:
            # A peak has a read or none, so a gene's peaks are added before the logarithm.
            return log_normalised(values @ mixer, values.sum(axis=1))
        elif self.are_counts:
            values = log_normalised(values, values.sum(axis=1))
        return values if mixer is None else values @ mixer
