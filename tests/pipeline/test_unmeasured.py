"""Zeros and NaN that stand for genes which a batch did not measure."""

import logging

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from inmf_helpers import dense, embedding, fitted, with_matrix

import scintegrate as si
from scintegrate._blocks import probe

GAPS = np.zeros((3, 300), bool)
GAPS[1, 200:], GAPS[2, :60] = True, True
STATED = {f"batch{batch}": ~gaps for batch, gaps in enumerate(GAPS)}


def padded(counts, filling=0.0, form=np.asarray):
    return with_matrix(counts, form(np.where(GAPS[counts.obs["batch"].cat.codes], filling, dense(counts.X))))


@pytest.mark.parametrize("flavor", ["anchored", "liger2"])
@pytest.mark.parametrize("filling", [0, np.nan])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix, lambda x: da.from_array(x, (100, 300))])
def test_padding_is_fitted_as_if_it_were_declared(counts, flavor, filling, form, caplog):
    expected = embedding(padded(counts), measured=STATED, flavor=flavor)
    with caplog.at_level(logging.INFO, "scintegrate"):
        adata = fitted(padded(counts, filling, form), flavor=flavor)
    np.testing.assert_array_equal(si.get.model(adata).measured, ~GAPS)
    np.testing.assert_array_equal(adata.obsm["X_inmf"], expected)
    assert "100 genes for not measured in batch 'batch1'" in caplog.text


def test_a_gene_that_only_the_sampled_cells_lack_was_measured(counts, monkeypatch):
    monkeypatch.setattr(probe, "_WINDOWS", 1)
    monkeypatch.setattr(probe, "_WINDOW_CELLS", 1)
    adata = padded(counts)
    adata.X[499, 250] = 1
    assert np.argwhere(si.get.model(fitted(adata)).measured & GAPS).tolist() == [[1, 250]]


def test_declared_zeros_stay_zeros(counts):
    model = si.get.model(fitted(padded(counts), measured={"batch1": counts.var_names}))
    assert model.measured.sum(axis=1).tolist() == [300, 300, 240]


def test_nan_in_a_part_of_a_batch_is_refused(counts):
    adata = padded(counts, np.nan)
    adata.obs["batch"] = adata.obs["batch"].astype(str).replace("batch2", "batch0")
    with pytest.raises(ValueError, match=r"NaN values, first in row 500, column 0.*names the file to batch_key"):
        fitted(adata)


@pytest.mark.parametrize("place", [si.tl.project, si.tl.extend])
@pytest.mark.filterwarnings("ignore:The data have")
def test_a_padded_query_is_placed_as_one_without_those_genes(counts, place, tmp_path):
    si.io.save_model(fitted(counts[:300].copy()), tmp_path / "model.h5")
    model, query = si.io.load_model(tmp_path / "model.h5"), padded(counts)[300:500]
    expected, found = (place(each, model, copy=True) for each in (query[:, :200], query))
    np.testing.assert_allclose(found.obsm["X_inmf"], expected.obsm["X_inmf"], atol=1e-4)
    assert found.uns["inmf"]["params"]["coverage"] == pytest.approx(2 / 3)


def test_markers_that_are_off_in_a_sorted_batch_stay_zeros():
    rng, types = np.random.default_rng(0), np.append(np.arange(600) % 3, [0] * 300)
    means = np.tile(rng.lognormal(-0.5, 1, 600), (3, 1))
    for kind in range(3):
        means[:, 50 * kind : 50 * kind + 50] *= 3 * (np.arange(3) == kind)[:, None]
    obs = pd.DataFrame({"batch": ["whole"] * 600 + ["sorted"] * 300}, index=np.arange(900).astype(str))
    assert si.get.model(fitted(ad.AnnData(rng.poisson(means[types]), obs))).measured.all()


def test_sorted_and_stimulated_blood_is_all_measured(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")[::3].copy()
    for key in ("batch", "cell_type"):
        si.tl.inmf(adata, key, n_comps=3)
        assert "unmeasured" not in adata.uns["inmf"]
    monocytes = si.tl.project(adata[adata.obs["cell_type"] == "CD14 Mono"], adata, copy=True)
    assert monocytes.uns["inmf"]["params"]["coverage"] == 1


def test_halves_of_real_genes_are_recognised_although_they_change_the_totals(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")[::10]
    parts = {"a": adata[0::3, :7500], "b": adata[1::3], "c": adata[2::3, 6500:]}
    joined = ad.concat(parts, join="outer", label="file")
    si.tl.inmf(joined, "file", n_comps=3)
    model, common = si.get.model(joined), adata.var_names[dense(adata.X.sum(axis=0)).ravel() > 100]
    for measured, part in zip(model.measured, parts.values(), strict=True):
        assert (measured == model.genes.isin(part.var_names))[model.genes.isin(common)].mean() > 0.99


def test_a_batch_without_counts_is_named(counts):
    model = si.get.model(fitted(counts.copy()))
    values = dense(counts.X)
    values[500:] = 0
    for call in (fitted, lambda adata: si.tl.project(adata, model, batch_key="batch")):
        with pytest.raises(ValueError, match="no counts in batch 'batch2'"):
            call(with_matrix(counts, values))


FORMS = {
    "letter case": lambda names: names.str.upper(),
    "version suffixes": lambda names: names + ".7",
    "a prefix": lambda names: "GRCh38_" + names,
    "Ensembl ids": lambda names: names.str.replace("gene", "ENSG0"),
}


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("cause", FORMS)
def test_names_of_another_form_are_refused(counts, cause, joined):
    parts = {"a": counts[:300].copy(), "b": counts[300:500].copy()}
    parts["b"].var_names = [*counts.var_names[:15], *FORMS[cause](counts.var_names[15:])]
    arguments = (ad.concat(parts, join="outer", label="file"), "file") if joined else (parts,)
    with pytest.raises(ValueError, match=f"Only 15 genes of batches 'a' and 'b' agree.*{cause}"):
        si.tl.inmf(*arguments)


def test_rare_genes_do_not_hide_a_joined_mosaic():
    adata = si.datasets.simulate_batches(450, n_genes=3000, depth=150)
    parts = {"rna": adata[:150, :1700], "both": adata[150:300], "peaks": adata[300:, 1700:]}
    with pytest.raises(ValueError, match=r"'rna' and 'peaks' share 0.*known_pairs"):
        si.tl.inmf(ad.concat(parts, join="outer", label="file"), "file")


def test_a_mosaic_is_sent_to_synmatch(counts):
    parts = {"rna": counts[:300, :150].copy(), "both": counts[300:500].copy(), "peaks": counts[500:, 150:].copy()}
    with pytest.raises(ValueError, match=r"'rna' and 'peaks' share 0.*synmatch.*known_pairs"):
        si.tl.inmf(parts)


@pytest.mark.parametrize("filling", [0, np.nan])
def test_later_steps_know_what_was_not_measured(counts, filling):
    adata, genes = fitted(padded(counts, filling), mask_var=np.arange(300) < 280), list(counts.var_names[270:])
    expected = si.get.corrected(fitted(counts), genes).mean()
    np.testing.assert_allclose(si.get.corrected(adata, genes).mean(), expected, rtol=0.25)
