"""Why two lists of gene names disagree."""

import pandas as pd

_ENSEMBL = r"ENS[A-Z]*G\d"


def differing_form(first: pd.Index, second: pd.Index, owners: tuple[str, str]) -> str | None:
    """Return how the lists differ in form, if that is why few of their names agree."""
    first, second = first.astype(str), second.astype(str)
    agreeing = first.isin(second)
    if agreeing.sum() > min(len(first), len(second)) / 2:
        return None
    forms = {
        "letter case. Rename them, or map orthologues if the species differ": lambda names: names.str.upper(),
        "their version suffixes. Remove those": lambda names: names.str.replace(r"\.\d+$", "", regex=True),
        "a prefix or their punctuation. Rename them": lambda names: names.str.upper().str.replace(
            r"^(GRC[HM]\d+|HG\d+|MM\d+)[_-]+|^[A-Z]+:(?=[A-Z])|[\W_]", "", regex=True
        ),
    }
    for cause, plain in forms.items():
        alike = plain(first).isin(plain(second))
        if alike.sum() > max(2 * agreeing.sum(), min(len(first), len(second)) / 10):
            example = first[alike & ~agreeing][:1]
            return (
                f"Names such as {example[0]!r} and {second[plain(second).isin(plain(example))][0]!r} differ in {cause}."
            )
    shares = [names.str.match(_ENSEMBL).mean() for names in (first, second)]
    if abs(shares[0] - shares[1]) > 0.4:  # either list may keep the other kind of name for some genes
        ids, symbols = owners if shares[0] > shares[1] else owners[::-1]
        return f"Genes are Ensembl ids in {ids} and symbols in {symbols}. Set var_names to one kind."
    return None
