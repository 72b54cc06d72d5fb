import anndata as ad
import numpy as np
import pandas as pd
import pytest
from inmf_helpers import fitted

import scintegrate as si


@pytest.mark.parametrize("kind", [int, bool])
def test_labels_keep_their_type_beside_unknown_cells(counts, kind, tmp_path):
    counts.obs["label"] = counts.obs["cell_type"].cat.codes.astype(kind)
    reference, query = fitted(counts[:500].copy()), counts[500:].copy()
    query.X.data[: query.X.indptr[1]] = 0
    si.tl.project(query, reference)
    si.tl.transfer(query, "label", source=reference)
    si.io.write(query, tmp_path / "query.h5ad")
    labels = ad.read_h5ad(tmp_path / "query.h5ad").obs["label_transferred"]
    assert labels.cat.categories.dtype == kind
    assert pd.isna(labels.iloc[0])
    assert (labels.astype(object) == query.obs["label"]).mean() > 0.9


def test_a_series_marks_cells_by_name(counts):
    marks = fitted(counts).obs["batch"] == "batch0"
    si.tl.transfer(counts, "cell_type", source=marks.iloc[::-1].astype("boolean"))
    np.testing.assert_array_equal(counts.obs["cell_type_transferred"].isna(), marks)
    with pytest.raises(ValueError, match="by cell name, and lacks 1 cells"):
        si.tl.transfer(counts, "cell_type", source=marks.iloc[1:])


def test_a_fit_is_found_under_any_key(counts):
    reference, query = fitted(counts[:500].copy(), key_added="atlas"), counts[500:].copy()
    si.tl.transfer(reference, "cell_type", source="batch0")
    assert reference.obs["cell_type_transferred"].notna().sum() == 200
    si.tl.project(fitted(query), si.get.model(reference, "atlas"), key_added="mapped")
    si.tl.transfer(query, "cell_type", source=reference)
    assert (query.obs["cell_type_transferred"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.9
    with pytest.raises(ValueError, match="use_rep= one of 'X_atlas', 'X_other'"):
        si.tl.transfer(fitted(reference, key_added="other"), "cell_type", source="batch0")
