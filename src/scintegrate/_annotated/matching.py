"""How a matching is stored in a MuData, and how it is read back after the cells were subset or reordered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._numerics.voting import indicator
from .._synmatch.matching import Matching
from .._synmatch.tuning import TUNING
from .checks import check_key, check_key_added, listed
from .embeddings import in_memory
from .modalities import check_mudata, modality_pair
from .representations import stored_representation

DEFAULT_KEY = "synmatch"
_FORMAT = "synmatch"
_GROUP_FORMAT = "synmatch_group"
_VERSION = 2
_SIDES = ("first", "second")


def partner_key(key: str) -> str:
    """Return the obs column of partners' names."""
    return f"{key}_partner"


def confidence_key(key: str) -> str:
    """Return the obs column of confidences."""
    return f"{key}_confidence"


def coordinates_key(key: str) -> str:
    """Return the obsm key of the shared coordinates."""
    return f"X_{key}"


def representation_key(key: str) -> str:
    """Return the obsm key of a representation that was computed or corrected for the matching."""
    return f"{key}_rep"


def pair_keys(names: Sequence[str], key: str) -> dict[tuple[str, str], str]:
    """Return the key of each pair's matching. Among several modalities it has their positions, as names may be any."""
    pairs = combinations(enumerate(names), 2)
    return {(first, second): key if len(names) == 2 else f"{key}_{i}_{j}" for (i, first), (j, second) in pairs}


def _stored_pairs(mdata: MuData, kind: str = _FORMAT) -> dict[str, tuple[str, ...]]:
    entries = {key: entry for key, entry in mdata.uns.items() if isinstance(entry, Mapping)}
    ours = {key: entry for key, entry in entries.items() if str(entry.get("format")) == kind}
    return {key: tuple(map(str, entry["modalities"])) for key, entry in ours.items()}


def _keys_under(mdata: MuData, key: str | None) -> list[str]:
    """Return the keys of the matchings that `key` may mean."""
    group = _stored_pairs(mdata, _GROUP_FORMAT).get(key or "")
    return (
        list(_stored_pairs(mdata)) if key is None else [key] if group is None else list(pair_keys(group, key).values())
    )


def matched_with(data: Any, name: str, key: str | None) -> list[str]:
    """Return the modalities that have a stored matching with this one, under this key or any."""
    stored = _stored_pairs(data) if isinstance(data, MuData) else {}
    pairs = [pair for own, pair in stored.items() if own in _keys_under(data, key) and name in pair]
    return list(dict.fromkeys(other for pair in pairs for other in pair if other != name and other in data.mod))


def check_takes_results(mdata: MuData) -> None:
    """Refuse a view, which would pass some results on to its parent and lose others."""
    if mdata.is_view:
        raise ValueError("This MuData is a view of another, and cannot take results. Call .copy() on it first.")
    for name, adata in mdata.mod.items():
        if adata.is_view and adata.isbacked:
            raise ValueError(f"Modality {name!r} is a view of a backed AnnData. Load it with .to_memory() first.")


def check_destination(mdata: MuData, names: Sequence[str], key: str, copy: bool) -> None:
    """Refuse an object that cannot take the result, and keys that hold anything but a matching of these modalities."""
    check_key_added(key)
    if not copy:
        check_takes_results(mdata)
    elif mdata.isbacked or any(adata.isbacked for adata in mdata.mod.values()):
        raise ValueError("A backed MuData cannot be copied. Leave copy=False: the file is not changed.")
    holders = _stored_pairs(mdata) | _stored_pairs(mdata, _GROUP_FORMAT)
    for wanted, own in ({tuple(names): key} | pair_keys(names, key)).items():
        if own in mdata.uns and set(holders.get(own, ())) != set(wanted):
            held = f"the matching of {listed(holders[own])}" if own in holders else "something that is not a matching"
            raise ValueError(
                f"mdata.uns[{own!r}] holds {held}. Pass another key_added to keep both, or delete that entry "
                "to replace it."
            )


def store_group(mdata: MuData, names: Sequence[str], key: str, coordinates: list[np.ndarray]) -> None:
    """Write the embedding that three or more modalities share."""
    for name, own in zip(names, coordinates, strict=True):
        mdata.mod[name].obsm[coordinates_key(key)] = own
    mdata.uns[key] = {"format": _GROUP_FORMAT, "version": _VERSION, "modalities": np.array(names, dtype=object)}


def embedded_together(data: Any, modalities: Sequence[str] | None, key: str | None) -> tuple[list[str], str] | None:
    """Return these modalities, or all that were matched at once, and their embedding's key. None without a matching."""
    groups = _stored_pairs(data, _GROUP_FORMAT) if isinstance(data, MuData) else {}
    fitting = [own for own, names in groups.items() if key in (None, own) and set(modalities or ()) <= set(names)]
    if fitting and (key or DEFAULT_KEY in fitting or (len(fitting) == 1 and DEFAULT_KEY not in data.uns)):
        own = DEFAULT_KEY if DEFAULT_KEY in fitting else fitting[0]
        names = list(modalities or groups[own])
        for other in names[1:]:
            load_matching(data, (names[0], other), own)
        return names, coordinates_key(own)
    if key is None and not (isinstance(data, MuData) and _stored_pairs(data)):
        return None
    stored = load_matching(data, modalities, key)
    return [stored.own.name, stored.other.name], coordinates_key(stored.key)


def store_matching(
    mdata: MuData,
    pair: tuple[str, str],
    key: str,
    result: Matching,
    params: dict[str, Any],
    linked: pd.Index | None = None,
) -> None:
    """Write a result. Cells are stored by name, since positions would not survive subsetting."""
    diagnosis = result.diagnosis
    entry = {
        "format": _FORMAT,
        "version": _VERSION,
        "modalities": np.array(pair, dtype=object),
        "params": params,
        "diagnosis": asdict(diagnosis) | {"ambiguous": diagnosis.ambiguous},
        "evidence": {name: asdict(finding) for name, finding in result.findings.items()},
        "vote_power": TUNING.vote_power,
    }
    if linked is not None and "links" in result.correlations:
        table = pd.DataFrame({"feature": np.array(linked, dtype=object), "correlation": result.correlations["links"]})
        entry["links"] = table.dropna().sort_values("correlation", ascending=False, ignore_index=True).rename(index=str)
    names = [np.array(mdata.mod[name].obs_names, dtype=object) for name in pair]
    for i, side in enumerate(result.sides):
        adata = mdata.mod[pair[i]]
        adata.obsm[coordinates_key(key)] = side.coordinates
        adata.obs[partner_key(key)] = pd.Categorical.from_codes(side.partners, pd.Index(names[1 - i]))
        adata.obs[confidence_key(key)] = side.confidence
        entry[_SIDES[i]] = {
            "cells": names[i],
            "edges": sparse.csr_matrix(side.edges),
            "reliability": side.reliability,
            "novel": side.novel,
            "fingerprint": side.coordinates[:, 0].copy(),
        }
    mdata.uns[key] = entry


@dataclass(frozen=True)
class StoredSide:
    """One modality of a stored matching. `rows` is where its present cells were when they were matched."""

    name: str
    adata: AnnData
    use_rep: str
    entry: Mapping[str, Any]
    rows: np.ndarray

    def space(self) -> np.ndarray:
        """Return the representation that was matched."""
        return stored_representation(self.adata, self.name, self.use_rep)

    def identities(self, pair_key: str | None) -> pd.Index:
        """Return what is equal for the two measurements of one cell: this column, or else its name."""
        if pair_key is None:
            return self.adata.obs_names
        check_key(pair_key, self.adata.obs.columns, f"mdata[{self.name!r}].obs")
        values = pd.Index(np.asarray(self.adata.obs[pair_key]))
        if len(twice := values[values.duplicated() & values.notna()]):
            raise ValueError(f"obs[{pair_key!r}] of {self.name!r} must identify cells, but repeats {listed(twice, 3)}.")
        return values


@dataclass(frozen=True)
class StoredMatching:
    """A stored matching, seen from the modality `own`, for the cells that are present now."""

    key: str
    own: StoredSide
    other: StoredSide
    entry: Mapping[str, Any]

    def reversed(self) -> "StoredMatching":
        """See the matching from the other modality."""
        return StoredMatching(self.key, self.other, self.own, self.entry)

    def edges(self) -> sparse.csr_array:
        """Return the soft matching, own x other. Edges to cells that have gone are dropped."""
        present = indicator(self.other.rows, len(self.other.entry["cells"]))
        return sparse.csr_array(sparse.csr_array(self.own.entry["edges"])[self.own.rows] @ present.T)

    def reliability(self) -> np.ndarray:
        """Return the trust in each own cell's soft matches."""
        return np.asarray(self.own.entry["reliability"])[self.own.rows]

    def novel(self) -> np.ndarray:
        """Return the own cells whose population the other side lacks. Format 1 knows of none."""
        return np.asarray(self.own.entry.get("novel", np.zeros(len(self.own.entry["cells"]))), bool)[self.own.rows]

    def partners(self) -> np.ndarray:
        """Return the row of each own cell's partner, or -1 where it has none or that cell has gone."""
        names = pd.Categorical(self.column(partner_key(self.key)))
        return np.append(self.other.adata.obs_names.get_indexer(names.categories), -1)[names.codes]

    def true_partners(self, pair_key: str | None) -> np.ndarray:
        """Return the row of each own cell's other measurement, or -1."""
        own, other = self.own.identities(pair_key), self.other.identities(pair_key)
        return np.append(np.flatnonzero(other.notna()), -1)[other.dropna().get_indexer(own)]

    def column(self, column: str) -> Any:
        """Return one of the obs columns that the matching wrote."""
        if column not in self.own.adata.obs:
            raise ValueError(f"mdata[{self.own.name!r}].obs has lost {column!r}. Run si.tl.synmatch again.")
        return self.own.adata.obs[column]

    def coordinates(self) -> np.ndarray:
        """Return the own cells' shared coordinates."""
        return in_memory(self.own.adata.obsm[coordinates_key(self.key)])


def load_matching(mdata: MuData, modalities: Sequence[str] | None, key: str | None) -> StoredMatching:
    """Find the matching with this key or of these modalities, and check that it still describes the cells."""
    check_mudata(mdata)
    stored = _stored_pairs(mdata)
    wanted = None if modalities is None else modality_pair(mdata, modalities)
    fitting = [
        name for name in _keys_under(mdata, key) if (pair := stored.get(name)) and set(wanted or pair) == set(pair)
    ]
    if not fitting:
        present = "; ".join(f"{name!r} of {listed(pair)}" for name, pair in stored.items()) or "none"
        asked = (f" under the key {key!r}" if key else "") + (f" of {listed(wanted)}" if wanted else "")
        raise KeyError(f"There is no matching{asked}. Run si.tl.synmatch first. Stored matchings: {present}.")
    if len(fitting) > 1 and DEFAULT_KEY not in fitting:
        raise ValueError(
            f"Several matchings fit: {listed(fitting)}. Choose one with matching_key, or name its modalities."
        )
    key = DEFAULT_KEY if DEFAULT_KEY in fitting else fitting[0]
    entry = mdata.uns[key]
    if entry["version"] > _VERSION:
        raise ValueError(f"mdata.uns[{key!r}] was written by a newer scintegrate. Upgrade to read it.")
    pair = modality_pair(mdata, stored[key])
    first, second = (
        StoredSide(name, mdata.mod[name], str(rep), entry[side], _present_rows(mdata.mod[name], name, entry[side], key))
        for name, side, rep in zip(pair, _SIDES, entry["params"]["use_rep"], strict=True)
    )
    matching = StoredMatching(key, first, second, entry)
    return matching.reversed() if wanted and wanted != pair else matching


def _present_rows(adata: AnnData, name: str, entry: Mapping[str, Any], key: str) -> np.ndarray:
    cells = pd.Index(entry["cells"])
    rows = np.arange(len(cells)) if cells.equals(adata.obs_names) else cells.get_indexer(adata.obs_names)
    stale = f"The matching {key!r} is stale: "
    if (rows < 0).any():
        new = listed(adata.obs_names[rows < 0], 3)
        raise ValueError(f"{stale}cells of {name!r} were added or renamed ({new}). Run si.tl.synmatch again.")
    # Names alone would not show that cells were renumbered, or that a copy of the modality was matched anew.
    coordinates = adata.obsm.get(coordinates_key(key))
    if coordinates is None or not np.array_equal(in_memory(coordinates)[:, 0], np.asarray(entry["fingerprint"])[rows]):
        raise ValueError(
            f"{stale}the cells of {name!r} were renamed, or its obsm[{coordinates_key(key)!r}] was changed or removed. "
            "Run si.tl.synmatch again."
        )
    return rows
