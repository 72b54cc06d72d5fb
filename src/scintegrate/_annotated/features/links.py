"""Tables of linked features: finding them, checking them, and reading the columns that they define."""

import logging
from functools import partial

import numpy as np
import pandas as pd
from mudata import MuData
from scipy import sparse

from ..._synmatch.profiles import Columns, SharedColumns
from ..checks import listed
from .genome import UPSTREAM, Genes, gene_table, has_places, overlaps, peak_table, with_promoters
from .names import NameLink, antibody_genes, bare_key, equal_names, is_control, same_antigens
from .values import Features, kind_of, named_features, var_of

logger = logging.getLogger("scintegrate")

Layers = list[str | None]


def find_links(
    mdata: MuData, pair: tuple[str, str], layers: Layers, genes: Genes | None = None, upstream: int = UPSTREAM
) -> pd.DataFrame:
    """Return the links that names and places give, which may be none, and log what stays unlinked."""
    tables = [var_of(mdata.mod[name], layer) for name, layer in zip(pair, layers, strict=True)]
    kinds = [kind_of(var, name) for var, name in zip(tables, pair, strict=True)]
    # The side that is linked to genes, or else the one with fewer features.
    i = kinds.index("genes") ^ 1 if kinds.count("genes") == 1 else int(len(tables[1]) <= len(tables[0]))
    own, other = tables[i], tables[1 - i]
    if genes is not None and sorted(kinds) != ["genes", "peaks"]:
        raise ValueError(
            f"genes links peaks to genes, but the features of {pair[0]!r} look like {kinds[0]} and those of "
            f"{pair[1]!r} like {kinds[1]}. Peaks are named like 'chr1:100-200'."
        )
    links: list[NameLink] = []
    if kinds == ["peaks", "peaks"]:
        first, second = overlaps(peak_table(own), peak_table(other))
        links = [(*names, 1.0) for names in zip(own.index[first], other.index[second], strict=True)]
    elif "peaks" not in kinds:
        link = (equal_names, antibody_genes, same_antigens)[kinds.count("proteins")]
        links = link(named_features(own, pair[i]), named_features(other, pair[1 - i]))
    elif "genes" in kinds and (genes is not None or has_places(other)):
        located = locate_genes(other, pair[1 - i], genes)
        first, second = overlaps(with_promoters(located, upstream), peak_table(own))
        links = [(*names, 1.0) for names in zip(own.index[second], located["gene"].to_numpy()[first], strict=True)]
    elif "genes" in kinds:
        logger.info("Linking the peaks of %r takes the genes' places: see si.pp.link_features(genes=).", pair[i])
    table = pd.DataFrame(links, columns=[pair[i], pair[1 - i], "weight"]).drop_duplicates(list(pair))
    if len(table):
        left = own.index.difference(table[pair[i]].unique(), sort=False)
        controls = [name for name in left if is_control(name)] if kinds[i] == "proteins" else []
        logger.info(
            "Linked %d of the %d features of %r to %d of %r. Not linked: %s.%s",
            *(len(own) - len(left), len(own), pair[i], table[pair[1 - i]].nunique(), pair[1 - i]),
            *(listed(left.drop(controls), 12), f" Controls: {listed(controls)}." * bool(controls)),
        )
    return table[[*pair, "weight"]].assign(sign=1).reset_index(drop=True)


def locate_genes(var: pd.DataFrame, modality: str, genes: Genes | None) -> pd.DataFrame:
    """Return the places of a modality's genes, under its own names for them."""
    if genes is None and not has_places(var):
        raise ValueError(f"Pass genes, a GTF file or a table of their places: the var of {modality!r} has none.")
    named = named_features(var, modality)
    table = gene_table(var if genes is None else genes, list(named))
    found = table.assign(gene=[named.get(bare_key(name, modality)) for name in table["gene"]]).dropna().explode("gene")
    if found.empty:
        raise ValueError(
            f"genes lists {listed(table['gene'], 3)}, and no feature of {modality!r}: {listed(var.index, 3)}."
        )
    return found.reset_index(drop=True)


def checked_links(links: pd.DataFrame, pair: tuple[str, str], features: list[Features]) -> pd.DataFrame:
    """Return the links whose features are present: their positions `first` and `second`, `weight` and `sign`."""
    links = links.dropna(subset=list(pair))
    weight, sign = (
        pd.to_numeric(links[key], errors="coerce").to_numpy(float, na_value=np.nan) for key in ("weight", "sign")
    )
    if not (np.isfinite(weight).all() and np.isin(sign, (-1, 1)).all()):
        raise ValueError("In links, every weight must be a finite number, and every sign 1 or -1.")
    table = pd.DataFrame({"row": np.arange(len(links)), "weight": np.abs(weight), "sign": sign * np.sign(weight)})
    for column, name, own in zip(("first", "second"), pair, features, strict=True):
        # A merge, since a name may stand for several features.
        positions = pd.DataFrame({"key": own.names.astype(str), column: np.arange(len(own.names))})
        wanted = links[name].astype(str)
        if not wanted.isin(positions["key"]).all():
            positions["key"], wanted = (keys.map(partial(bare_key, owner=name)) for keys in (positions["key"], wanted))
        table = table.assign(key=wanted.to_numpy()[table["row"]]).merge(positions)
    if absent := len(links) - table["row"].nunique():
        logger.info("%d of the %d links name features that are absent, and are left out.", absent, len(links))
    table = table[table["weight"] > 0].drop_duplicates(["first", "second"])
    if table.empty:
        raise ValueError(
            f"No link with a weight names features of both modalities. The table has {listed(links[pair[0]], 2)} for "
            f"{pair[0]!r}, whose features are {listed(features[0].names, 2)}, and {listed(links[pair[1]], 2)} for "
            f"{pair[1]!r}, whose features are {listed(features[1].names, 2)}."
        )
    return table[["first", "second", "weight", "sign"]]


def linked_columns(table: pd.DataFrame, features: list[Features]) -> tuple[SharedColumns, pd.Index]:
    """Return columns that set each antibody or gene beside the sum of its linked features, and their names."""
    ends, kinds = ("first", "second"), [own.kind for own in features]
    i = min((0, 1), key=lambda i: (("proteins", "genes", "peaks").index(kinds[i]), table[ends[i]].nunique()))
    groups = table.groupby([ends[i], "sign"])
    column, weights = groups.ngroup().to_numpy(), groups["weight"].max()
    single, signs = (weights.index.get_level_values(level).to_numpy() for level in (0, 1))
    entries = {
        i: (np.ones(len(single)), (single, np.arange(len(single)))),
        1 - i: (table["weight"].to_numpy() / weights.to_numpy()[column], (table[ends[1 - i]].to_numpy(), column)),
    }

    def columns(side: int) -> Columns:
        own = features[side]
        mixer = sparse.csr_array(entries[side], (len(own.names), len(single)), np.float32)
        if side != i and (signs < 0).any():
            return Columns(
                lambda band: own.normalised(band, mixer) @ sparse.diags_array(signs, dtype=np.float32), own.bands()
            )
        return Columns(partial(own.normalised, mixer=mixer), own.bands())

    return SharedColumns((columns(0), columns(1)), weights.to_numpy()), features[i].names[single]
