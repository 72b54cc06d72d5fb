import warnings

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd

import scintegrate as si


def from_arrays(x, y):
    def modality(values, name):
        obs = pd.DataFrame(index=[f"{name}{i}" for i in range(values.shape[0])])
        return ad.AnnData(values, obs=obs, var=pd.DataFrame(index=[f"{name}_{i}" for i in range(values.shape[1])]))

    return md.MuData({"rna": modality(x, "r"), "atac": modality(y, "a")})


def run(mdata, *modalities, **options):
    """Match, and return whether the matching was called ambiguous. Numerical warnings are errors."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        si.tl.synmatch(mdata, *modalities, **options)
    return any(issubclass(warning.category, si.AmbiguousMatchWarning) for warning in caught)


def partner_rows(mdata, own="rna", other="atac"):
    return mdata[other].obs_names.get_indexer(mdata[own].obs["synmatch_partner"].astype(object))


def accuracy(mdata):
    si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    obs = mdata["atac"].obs
    return np.mean(obs["cell_type_transferred"].astype(str) == obs["cell_type"].astype(str))


def clusters(sizes, seed, centres=None):
    """Two modalities of round clusters, which are all equally far apart unless `centres` says otherwise."""
    rng = np.random.default_rng(seed)
    centres = 8 * np.eye(10) if centres is None else centres
    types = [rng.permutation(np.repeat(np.arange(len(own)), own)) for own in sizes]
    mdata = from_arrays(*(centres[own] + rng.normal(size=(len(own), centres.shape[1])) for own in types))
    for name, own in zip(("rna", "atac"), types, strict=True):
        mdata[name].obs["cell_type"] = pd.Categorical(own.astype(str))
    return mdata


def label_some(mdata, count):
    for adata in mdata.mod.values():
        adata.obs["hint"] = adata.obs.groupby("cell_type", observed=True).head(count)["cell_type"]
