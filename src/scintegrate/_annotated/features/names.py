"""Features that their names link: equal names, and antibodies with their genes."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from importlib.resources import files

import pandas as pd

NameLink = tuple[str, str, float]

_PREFIX = re.compile(r"^(rna|gex|adt|prot|protein|cite|ab|atac|hu|ms|humsrt|hums|msrt|human|mouse)[:_.-]", re.I)
_REAGENT = re.compile(
    r"\banti[-_. ]((human|mouse|rat)[-_/. ]?)*|[-_. ]*total[-_ ]?seq.*|[-_. |](adt|prot|protein|ab|pabo|ahs\d+)\b", re.I
)
_CONTROL = re.compile(r"isotype|control|ctrl|hashtag|\bhto|^(mouse|rat|hamster)?[-_. ]*igg[-_. ]?(\d|$)", re.I)
_GREEK = str.maketrans("\u03b1\u03b2\u03b3\u03b4\u03b5\u03ba\u03bb", "abgdekl")
# A gene's count says little about which of its isoforms is on the surface.
_ISOFORMS, _ISOFORM_WEIGHT = {"CD45RA", "CD45RB", "CD45RO", "CD45R", "B220"}, 0.25


def bare_key(name: str, owner: str = "") -> str:
    """Return a name in capitals, without a prefix that keeps it unique, such as `rna:` or its modality's name."""
    return _PREFIX.sub("", str(name).strip().removeprefix(f"{owner}:")).upper()


def by_bare_name(names: pd.Index, features: pd.Index, owner: str) -> dict[str, list[str]]:
    """Return the features under the bare form of these names of theirs."""
    found = defaultdict(list)
    for name, feature in zip(names, features, strict=True):
        found[bare_key(name, owner)].append(feature)
    return dict(found)


def is_control(name: str) -> bool:
    """Tell whether an antibody is an isotype control or a hashtag."""
    return bool(_CONTROL.search(bare_key(name)))


def equal_names(first: dict[str, list[str]], second: dict[str, list[str]]) -> list[NameLink]:
    """Link features whose bare names are equal. Names without a letter are positions, and mean nothing."""
    named = [key for key in first if key in second and re.search("[A-Z]", key)]
    return [(own, other, 1.0) for key in named for own in first[key] for other in second[key]]


def same_antigens(first: dict[str, list[str]], second: dict[str, list[str]]) -> list[NameLink]:
    """Link the antibodies of two panels."""
    sides: list[dict[str, list[str]]] = [defaultdict(list), defaultdict(list)]
    for panel, found in zip((first, second), sides, strict=True):
        for key, names in panel.items():
            if (readings := _readings(key)) and not is_control(key):
                antigen = next((own for own in readings if own in _antigens()), readings[0])
                found[antigen if antigen in _ISOFORMS else _antigens().get(antigen, [antigen])[0]] += names
    return equal_names(*sides)


def antibody_genes(antibodies: dict[str, list[str]], genes: dict[str, list[str]]) -> list[NameLink]:
    """Link each antibody to the genes of its antigen, by the first reading of its name that is known."""
    symbols = {_plain(key): key for key in genes} | {key: key for key in genes}
    links = []
    for key, names in antibodies.items():
        antigen = next((own for own in _readings(key) if own in _antigens() or own in symbols), None)
        if antigen is not None and not is_control(key):
            found = [symbols[gene] for gene in _antigens().get(antigen, [antigen]) if gene in symbols]
            weight = _ISOFORM_WEIGHT if antigen in _ISOFORMS else 1.0
            links += [(name, gene, weight) for name in names for own in found for gene in genes[own]]
    return links


def antigen_share(names: dict[str, list[str]]) -> float:
    """Return the share of the names that only an antibody would have, such as CD3 or PD-1, and no gene."""
    return sum(any(own in _antigens() for own in _readings(key)[:2]) for key in names) / max(len(names), 1)


def _readings(name: str) -> list[str]:
    """Return the antigens that a name may mean: the whole, what is before and in brackets, then its words."""
    name = _REAGENT.sub("", unicodedata.normalize("NFKC", name).lower().translate(_GREEK))
    parts = [name, *re.split(r"[()\[\]|:]", name)]
    # The digit of a second clone or an allele must go before punctuation does, or CD4.1 would be read as CD41.
    if copy := re.fullmatch(r"(cd\d+[a-z]*)[-._]\d+", name):
        parts = [copy[1]]
    words = [word for part in parts for word in re.split(r"[_ ]+|--", part)]
    return [plain for part in (*parts, *words, *re.findall(r"^cd\d+[a-z]{0,2}\b", name)) if (plain := _plain(part))]


def _plain(name: str) -> str:
    spelt = re.sub("ALPHA|BETA|GAMMA|DELTA|EPSILON", lambda letter: letter[0][0], name.upper())
    return re.sub("[^A-Z0-9]", "", spelt)


@cache
def _antigens() -> dict[str, list[str]]:
    with (files(__package__) / "antibodies.tsv").open(encoding="utf-8") as file:
        table = pd.read_csv(file, sep="\t", comment="#")
    return dict(zip(table["antigen"], table["genes"].str.split(), strict=True))
