"""Arguments mean what the user means."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from inmf_helpers import dense, embedding, fitted, with_matrix

import scintegrate as si


def test_a_series_is_matched_by_name(counts):
    marks = pd.Series(np.arange(300) < 100, counts.var_names)
    lam, values = pd.Series({"batch2": 1.0, "batch0": 9.0}), pd.Series({"batch1": "counts"})
    for given in (marks[::-1], marks[:150], pd.concat([pd.Series({"other": True}), marks[1:], marks[:1]])):
        model = si.get.model(fitted(counts, mask_var=given, lam=lam, values=values))
        assert model.genes.equals(counts.var_names[:100])
        assert model.lam.tolist() == [9, 5, 1]
    with pytest.raises(KeyError, match="names no gene"):
        fitted(counts, mask_var=marks.rename(str.upper))


def test_measured_may_be_a_table(counts):
    table = pd.DataFrame({"batch2": np.arange(300) < 200, "batch0": True}, counts.var_names)[::-1]
    assert si.get.model(fitted(counts, measured=table)).measured[:, 250].tolist() == [True, True, False]


@pytest.mark.parametrize("numbers", [lambda x: (x > 0).sum(axis=1), lambda x: np.arange(len(x)) % 20 / 10])
def test_a_measurement_is_no_batch_key(counts, numbers):
    counts.obs["quality"] = numbers(dense(counts.X) + np.eye(*counts.shape) * 30)
    with pytest.raises(ValueError, match=r"obs\['quality'\].*measurement"):
        si.tl.inmf(counts, ["batch", "quality"])


def test_numbered_samples_are_batches(counts):
    counts.obs["batch"] = np.arange(650) % 25 * 2.0
    assert len(si.get.model(fitted(counts)).batches) == 25


@pytest.mark.parametrize("kind", ["normalized", "scaled"])
def test_counts_are_not_taken_for_prepared_values(counts, kind):
    with pytest.raises(ValueError, match=f"in batch 'batch1' are whole numbers.*not {kind}"):
        fitted(counts, values={"batch1": kind})


def test_a_normalised_query_must_be_on_the_scale_of_the_model(counts):
    model = si.get.model(fitted(counts.copy()))
    expected = si.tl.project(counts, model, copy=True).obsm["inmf_H"]
    sc.pp.normalize_total(counts, target_sum=1e4)
    with pytest.raises(ValueError, match="times as large"):
        si.tl.project(counts, model, values="normalized")
    sc.pp.log1p(counts)
    si.tl.project(counts, model, values="normalized")
    np.testing.assert_allclose(counts.obsm["inmf_H"], expected, atol=0.01)


@pytest.mark.parametrize("place", [si.tl.project, si.tl.extend])
def test_a_fit_under_another_key_is_a_reference(counts, place):
    reference, query = fitted(counts[:500].copy(), key_added="mine"), counts[500:].copy()
    expected = place(query, si.get.model(reference, "mine"), copy=True).obsm["X_inmf"]
    np.testing.assert_array_equal(place(query, reference, copy=True).obsm["X_inmf"], expected)
    place(query, fitted(reference, n_comps=3), key_added="mine")
    np.testing.assert_array_equal(query.obsm["X_mine"], expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("ranking", "flavor"), [({}, "anchored"), ({"flavor": "dispersion"}, "liger2")])
def test_selecting_genes_first_changes_nothing(counts, ranking, flavor, gaps):
    adata = ad.concat([counts[:300], counts[300:, 80:]], join="outer") if gaps else counts
    expected = embedding(adata.copy(), flavor=flavor, n_top_genes=100)
    si.pp.select_genes(adata, "batch", n_top_genes=100, **ranking)
    np.testing.assert_array_equal(embedding(adata, flavor=flavor), expected)


def test_a_suggestion_is_drawn_from_its_key(counts):
    chosen = si.tl.suggest_k(counts, "batch", candidates=[2, 4, 8], key_added="mine")
    assert si.pl.suggest_k(counts, key="mine", show=False).get_legend().texts[0].get_text() == f"suggested: {chosen}"


def test_an_error_on_dask_names_the_row_in_the_whole(counts):
    values = dense(counts.X)
    values[640, 7] = -1
    with pytest.raises(ValueError, match="row 640, column 7"):
        fitted(with_matrix(counts, da.from_array(values, (100, 300))))
