"""Why two lists of gene names disagree."""

import re

import numpy as np
import pandas as pd


def why_unmatched(wanted: pd.Index, genes: pd.Index, found: int) -> str:
    """Return the likely cause."""
    wanted, genes = wanted.astype(str), genes.astype(str)
    if wanted.str.upper().isin(genes.str.upper()).sum() > 2 * found:
        example = wanted[wanted.str.upper().isin(genes.str.upper()) & ~wanted.isin(genes)][0]
        return (
            f"The names differ in letter case: the model has {example!r}. "
            "Rename them, or map orthologues if the species differ."
        )
    model_ids, data_ids = (
        np.mean([bool(re.match(r"ENS[A-Z]*G\d", name)) for name in names]) > 0.5 for names in (wanted, genes)
    )
    if model_ids != data_ids:
        ids, symbols = ("model", "data") if model_ids else ("data", "model")
        return f"Genes are Ensembl ids in the {ids} and symbols in the {symbols}. Set var_names to the model's kind."
    if model_ids and wanted.str.split(".").str[0].isin(genes.str.split(".").str[0]).sum() > 2 * found:
        return "The Ensembl ids differ in their version suffixes. Give them the model's."
    examples = "" if found else f": the model has names such as {wanted[0]!r}, and the data {genes[0]!r}"
    return (
        f"That is too few to place cells{examples}. Lower min_coverage for a targeted panel, or use si.tl.synmatch "
        "where features differ in kind."
    )
