"""Links between peaks and genes: from matched cells to the table, and how that is stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy  # loads scipy.stats, which is slow to import, on first use
from mudata import MuData
from scipy import sparse

from .._numerics.threads import Pool
from .._numerics.voting import indicator, row_shares
from .._synmatch.peak_links import cell_groups, correlate, like_peaks, profiles
from .._synmatch.tuning import TUNING
from .checks import listed
from .features.genome import overlaps
from .features.values import Features, kind_of, var_of
from .matching import load_matching
from .modalities import check_mudata
from .representations import represent

DEFAULT_KEY = "peak_links"
_FORMAT, _VERSION = "peak_links", 1


def genes_then_peaks(mdata: MuData, pair: tuple[str, str]) -> tuple[str, str]:
    """Return the two modalities in that order."""
    are_peaks = [kind_of(var_of(mdata.mod[name], None), name) == "peaks" for name in pair]
    if sum(are_peaks) != 1:
        raise ValueError(f"One of {listed(pair)} must hold genes, and the other peaks named like 'chr1:100-200'.")
    return (pair[1], pair[0]) if are_peaks[0] else pair


def matched_groups(
    mdata: MuData, pair: tuple[str, str], paired: bool, key: str | None, size: int, rng: np.random.Generator, pool: Pool
) -> list[sparse.csr_array]:
    """Return groups x cells of each modality: disjoint groups of the second, and their matches in the first."""
    first, second = (mdata.mod[name] for name in pair)
    if paired:
        twins = first.obs_names.get_indexer(second.obs_names)
        edges, used = indicator(twins, first.n_obs), twins >= 0
        points = represent(first, pair[0], None, None, None, rng, pool).values[twins] if used.any() else np.empty(0)
    else:
        stored = load_matching(mdata, pair[::-1], key)
        edges, points = row_shares(stored.edges()), stored.coordinates()
        used = ~stored.novel() & (edges.sum(axis=1) > 0)
    if used.sum() < TUNING.least_groups * size:
        raise ValueError(
            f"Correlations need {TUNING.least_groups} groups of {size} cells, but only {used.sum():,} cells of "
            f"{pair[1]!r} {'have a namesake' if paired else 'are matched'} in {pair[0]!r}. "
            + ("Give a cell the same name in both." if paired and not used.any() else "Lower group_size, or add cells.")
        )
    groups = np.full(second.n_obs, -1)
    groups[used] = cell_groups(points[used], size, rng, pool)
    members = sparse.csr_array(indicator(groups, groups.max() + 1).T)
    return [members @ edges, members]


def link_table(
    features: list[Features],
    members: list[sparse.csr_array],
    genes: pd.DataFrame,
    peaks: pd.DataFrame,
    window: int,
    pool: Pool,
) -> pd.DataFrame:
    """Test each peak within `window` of a gene's start, if enough groups have both."""
    sizes = members[1].sum(axis=1)
    genes = genes.assign(tss=np.where(genes["reverse"], genes["end"] - 1, genes["start"]))
    genes = genes.merge(pd.DataFrame({"gene": features[0].names, "column": np.arange(len(features[0].names))}))
    means = [_group_means(own, row_shares(groups), pool) for own, groups in zip(features, members, strict=True)]
    seen = [(np.count_nonzero(own, axis=0) >= TUNING.least_groups) & (np.ptp(own, axis=0) > 0) for own in means]
    genes, peaks = genes[seen[0][genes["column"]]], peaks[seen[1][peaks.index]]
    if genes.empty or peaks.empty:
        raise ValueError(f"No {'gene' if genes.empty else 'peak'} is seen in {TUNING.least_groups} groups of cells.")
    rows, columns = overlaps(genes.assign(start=(genes["tss"] - window).clip(0), end=genes["tss"] + window + 1), peaks)
    gene, peak = genes.loc[rows].reset_index(drop=True), peaks.loc[columns].reset_index(drop=True)
    strata = np.full(len(seen[1]), -1)
    strata[peaks.index] = like_peaks((sizes @ means[1])[peaks.index], (peaks["end"] - peaks["start"]).to_numpy())
    pairs = np.column_stack([gene["column"], columns])
    correlation, z, p_value = correlate(profiles(means.pop(0), sizes), profiles(means.pop(), sizes), strata, pairs)
    texts = {"gene": gene["gene"], "peak": peak["peak"], "chrom": peak["contig"]}
    table = pd.DataFrame({name: pd.Categorical(np.asarray(own, dtype=str)) for name, own in texts.items()})
    offset = ((peak["start"] + peak["end"]) // 2 - gene["tss"]) * np.where(gene["reverse"], -1, 1)
    table = table.assign(start=peak["start"], end=peak["end"], tss=gene["tss"], distance=offset)
    table = table.assign(correlation=correlation, z=z, p_value=p_value).drop_duplicates(["gene", "peak"])
    table["q_value"] = scipy.stats.false_discovery_control(table["p_value"])
    return table.sort_values("p_value", ignore_index=True)


def _group_means(features: Features, shares: sparse.csr_array, pool: Pool) -> np.ndarray:
    means, by_cell = np.zeros((shares.shape[0], len(features.names)), np.float32), shares.tocsc().astype(np.float32)
    for part in pool.map(lambda band: by_cell[:, band].tocsr() @ features.normalised(band), features.bands()):
        means += part.toarray() if sparse.issparse(part) else part
    return means


def store_peak_links(mdata: MuData, key: str, table: pd.DataFrame, params: dict[str, Any]) -> None:
    """Write the table."""
    mdata.uns[key] = {"format": _FORMAT, "version": _VERSION, "params": params, "table": table.rename(index=str)}


def check_key_is_free(mdata: MuData, key: str) -> None:
    """Refuse to replace anything but earlier links."""
    if key in mdata.uns and not _is_ours(mdata.uns[key]):
        raise ValueError(f"mdata.uns[{key!r}] holds something else. Pass another key_added.")


def load_peak_links(mdata: MuData, key: str, fdr: float | None) -> pd.DataFrame:
    """Return a copy of the table, or of its links up to this q-value."""
    check_mudata(mdata)
    if not _is_ours(entry := mdata.uns.get(key)):
        raise KeyError(f"mdata.uns[{key!r}] holds no links between peaks and genes. Run si.tl.link_peaks first.")
    if entry["version"] > _VERSION:
        raise ValueError(f"mdata.uns[{key!r}] was written by a newer scintegrate. Upgrade to read it.")
    if fdr is not None and not 0 <= fdr <= 1:
        raise ValueError(f"fdr must be from 0 to 1, or None, but is {fdr!r}.")
    return entry["table"][entry["table"]["q_value"] <= (1 if fdr is None else fdr)].reset_index(drop=True)


def _is_ours(entry: Any) -> bool:
    return isinstance(entry, Mapping) and str(entry.get("format")) == _FORMAT
