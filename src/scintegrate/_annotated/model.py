"""The stored form of a model, in `uns` and in model files. docs/formats.md describes it.

The schema below is the format. Renaming an attribute of a class changes `attribute` here, and no stored key.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._inmf.anchored.anchors import Anchors
from .._inmf.anchored.coordinates import Coordinates
from .._inmf.anchored.embedding import AnchoredAlignment
from .._inmf.anchored.parameters import Parameters
from .._inmf.design import Conditions
from .._inmf.liger.centroid import CentroidAlignment
from .._inmf.liger.quantile import QuantileAlignment
from .._inmf.model import Model
from .._inmf.preprocess.detection import Detection
from .._reference.classifier import Classifier
from .._reference.profiles import LabelProfiles
from .._reference.reference import GeneEvidence, GeneSpace, LabelSet, Reference

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Field:
    """One stored key: a scalar, an array with these axes, or with `Mapping` a group that names its own type.

    A `list` is a group of such groups, numbered from "0". An array of `np.generic` keeps the type that it has.
    """

    type: type
    axes: str = ""
    optional: bool = False
    attribute: str | None = None


# Format 1 left these to the code that read it.
_PLACEMENT_OF_FORMAT_1 = {
    "coverage_ridge": 0.05,
    "most_landmarks": 100,
    "cells_per_landmark": 20,
    "cells_for_landmarks": 5000,
    "reference_landmarks": 400,
    "half_trusted_size": 15,
    "partners": 8,
    "rounds": 20,
    "rigid_rounds": 3,
    "match_width": 0.08,
    "shared_ratio": 0.6,
    "sliding": 0.02,
    "far_weight": 0.01,
    "cell_width": 0.15,
    "enough_diversity": 0.5,
    "weight_rounds": 6,
    "allowed_excess": 1.5,
    "largest_weight": 2.0,
    "weight_floor": 0.5,
    "cells_matched": 512,
}

MODEL = {
    "flavor": Field(str),
    "target_sum": Field(float),
    "log": Field(bool),
    "genes": Field(pd.Index, "genes"),
    "batches": Field(pd.Index, "batches"),
    "W": Field(np.float32, "genes factors"),
    "V": Field(np.float32, "batches genes factors"),
    "A": Field(np.float32, "batches factors factors"),
    "B": Field(np.float32, "batches genes factors"),
    "scale": Field(np.float32, "batches genes"),
    "measured": Field(bool, "batches genes"),
    "shared": Field(bool, "genes"),
    "lam": Field(np.float32, "batches"),
    "n_cells": Field(np.int64, "batches"),
    "energy": Field(np.float64, "batches"),
    "values": Field(object, "batches"),
    "assays": Field(np.int64, "batches"),
    "objective": Field(np.float64, "passes"),
    "converged": Field(bool),
    "alignment": Field(Mapping),
    "stability": Field(np.float64, "factors", optional=True),
    "detection": Field(Mapping, optional=True),
    "reference": Field(Mapping, optional=True),
}
GROUPS: dict[str, tuple[type, dict[str, Field]]] = {
    "anchored": (
        AnchoredAlignment,
        {
            "bases": Field(np.float32, "assays genes axes"),
            "gene_weights": Field(np.float32, "genes"),
            "baseline": Field(np.float32, "genes"),
            "coordinates": Field(Mapping),
            "anchors": Field(Mapping),
            "groups": Field(np.intp, "batches"),
            "parameters": Field(Mapping),
            "conditions": Field(Mapping, optional=True),
        },
    ),
    "conditions": (Conditions, {key: Field(np.intp, "fitted") for key in ("of_batch", "replicates", "blocks")}),
    "coordinates": (
        Coordinates,
        {
            "axes": Field(np.float32, "axes dimensions"),
            "centres": Field(np.float32, "batches axes"),
            "radii": Field(np.float32, "batches"),
            "saturation": Field(float),
        },
    ),
    "anchors": (
        Anchors,
        {
            "landmarks": Field(np.float32, "landmarks dimensions"),
            "shifts": Field(np.float32, "landmarks dimensions"),
            "sizes": Field(np.int64, "landmarks"),
            "owners": Field(np.int64, "landmarks"),
        },
    ),
    "parameters": (Parameters, {key: Field(type(value)) for key, value in _PLACEMENT_OF_FORMAT_1.items()}),
    "detection": (
        Detection,
        {
            "genes": Field(pd.Index, "detected"),
            "rates": Field(np.float32, "detected"),
            "variability": Field(np.float32, "detected"),
        },
    ),
    "centroid": (
        CentroidAlignment,
        {
            "mean": Field(np.float32, "factors"),
            "deviation": Field(np.float32, "factors"),
            "centroids": Field(np.float32, "factors factors"),
            "shifts": Field(np.float32, "batches factors factors"),
            "ridge": Field(float),
            "spread": Field(float),
        },
    ),
    "quantile": (
        QuantileAlignment,
        {"quantiles": Field(np.float32, "factors quantiles factors"), "scales": Field(np.float32, "factors")},
    ),
    "reference": (
        Reference,
        {
            "embedding": Field(np.float32, "sampled embedded"),
            "genes": Field(Mapping, optional=True),
            "labels": Field(list),
            "basis": Field(str, optional=True),
            "layout": Field(np.float32, "sampled plane", optional=True),
        },
    ),
    "gene_space": (
        GeneSpace,
        {
            "names": Field(pd.Index, "compared"),
            "means": Field(np.float32, "compared"),
            "columns": Field(np.int64, "genes"),
            "assay": Field(int),
        },
    ),
    "label_set": (
        LabelSet,
        {
            "key": Field(str),
            "names": Field(np.generic, "labels"),
            "ordered": Field(bool),
            "codes": Field(np.int32, "sampled"),
            "evidence": Field(Mapping, optional=True),
        },
    ),
    "evidence": (
        GeneEvidence,
        {
            "learned": Field(np.int64, "learned"),
            "classifier": Field(Mapping),
            "sharpness": Field(float),
            "profiles": Field(Mapping),
        },
    ),
    "classifier": (
        Classifier,
        {
            "mean": Field(np.float32, "read"),
            "axes": Field(np.float32, "read discriminants"),
            "weights": Field(np.float32, "discriminants learned"),
            "bias": Field(np.float32, "learned"),
            "centres": Field(np.float32, "learned discriminants"),
            "factors": Field(np.float32, "read covariance"),
            "noise": Field(np.float32, "read"),
        },
    ),
    "profiles": (
        LabelProfiles,
        {
            "levels": Field(np.float16, "profiles compared"),
            "owners": Field(np.int64, "profiles"),
            "ceiling": Field(np.float32, "compared"),
            "spread": Field(float),
        },
    ),
}
_TAGS = {kind: tag for tag, (kind, _) in GROUPS.items()}


def _from_format_1(entry: Mapping[str, Any]) -> dict[str, Any]:
    alignment, logged = dict(entry["alignment"]), entry["flavor"] == "anchored"
    if alignment["type"] == "anchored":
        alignment["coordinates"] = {**alignment["coordinates"], "saturation": 2.0}
        n_genes, n_batches = len(entry["genes"]), len(entry["batches"])
        alignment |= {"gene_weights": np.ones(n_genes), "baseline": np.zeros(n_genes), "groups": np.zeros(n_batches)}
        alignment["parameters"] = {"type": "parameters", **_PLACEMENT_OF_FORMAT_1}
    return {**entry, "target_sum": 1e4 if logged else 1.0, "log": logged, "alignment": alignment}


def _write(part: Any, fields: Mapping[str, Field]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for key, field in fields.items():
        if (value := getattr(part, field.attribute or key)) is None:
            continue
        if field.type is Mapping:
            entry[key] = _write_group(value)
        elif field.type is list:
            entry[key] = {str(place): _write_group(each) for place, each in enumerate(value)}
        else:
            entry[key] = _converted(value, object if field.type is pd.Index else field.type, field)
    return entry


def _write_group(part: Any) -> dict[str, Any]:
    return {"type": (tag := _TAGS[type(part)]), **_write(part, GROUPS[tag][1])}


def _converted(value: Any, kind: type, field: Field) -> Any:
    if kind is np.generic:
        kind = np.asarray(value).dtype.type if np.asarray(value).dtype.kind in "bi" else object
    return np.asarray(value, kind) if field.axes else kind(np.asarray(value).item())


def _read(entry: Mapping[str, Any], kind: type, fields: Mapping[str, Field], sizes: dict[str, int]) -> Any:
    values = {}
    for key, field in fields.items():
        if field.optional and key not in entry:
            continue
        if field.type is Mapping:
            value = _read(entry[key], *GROUPS[entry[key]["type"]], sizes)
        elif field.type is list:
            groups = [entry[key][str(place)] for place in range(len(entry[key]))]
            value = [_read(group, *GROUPS[group["type"]], dict(sizes)) for group in groups]
        elif field.type is pd.Index:
            value = pd.Index(np.asarray(entry[key], object), dtype=object)
        else:
            value = _converted(entry[key], field.type, field)
        if field.axes:  # kernels check no bounds
            shape = tuple(map(sizes.setdefault, field.axes.split(), value.shape))
            if value.shape != shape or len(shape) != len(field.axes.split()):
                raise KeyError(key)
        values[field.attribute or key] = value
    return kind(**values)


def model_entry(model: Model) -> dict[str, Any]:
    """Return the model as arrays and scalars that h5ad and zarr can hold. No key is a user's name."""
    return {"version": FORMAT_VERSION, **_write(model, MODEL)}


def is_model_entry(entry: Any) -> bool:
    """Tell a stored model from anything else in `uns`."""
    return isinstance(entry, Mapping) and "version" in entry and "flavor" in entry and "W" in entry


def read_model_entry(entry: Mapping[str, Any], where: str) -> Model:
    """Return the stored model, of this format or an earlier one."""
    if entry["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{where} has format {entry['version']}, from a newer scintegrate. This one reads up to {FORMAT_VERSION}: "
            "upgrade it."
        )
    try:
        return _read(_from_format_1(entry) if entry["version"] == 1 else entry, Model, MODEL, {})
    except KeyError as error:
        raise ValueError(
            f"{where} is incomplete: its {error} is missing or has the wrong shape, as happens when objects from "
            "different fits are concatenated. Fit again."
        ) from error
