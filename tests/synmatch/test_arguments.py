import mudata as md
import numpy as np
import pandas as pd
import pytest
from matching_helpers import clusters, partner_rows, run

import scintegrate as si


def test_shared_columns_match_by_name():
    mdata, partners = clusters([[40, 40, 40]] * 2, 0), []
    for columns in (["0", "1", "2"], ["2", "extra", "0", "1"]):
        mdata["rna"].obsm["hint"] = pd.get_dummies(mdata["rna"].obs["cell_type"])
        mdata["atac"].obsm["hint"] = pd.get_dummies(mdata["atac"].obs["cell_type"]).assign(extra=1)[columns]
        run(mdata, shared_rep="hint")
        partners.append(partner_rows(mdata))
    np.testing.assert_array_equal(*partners)


def test_a_series_is_read_by_its_names():
    mdata = si.datasets.simulate_modalities(100)
    known = pd.Series(["rna_cell_3"], pd.Index(["atac_cell_7"], name="atac"), name="rna")
    run(mdata, use_rep=pd.Series({"atac": "true_state", "rna": "X"}), known_pairs=known)
    assert list(mdata.uns["synmatch"]["params"]["use_rep"]) == ["X", "true_state"]
    assert partner_rows(mdata)[3] == 7


def test_the_paper_flavor_cannot_leave_cells_unmatched():
    mdata = clusters([[15, 5], [5, 15]], 0)
    with pytest.raises(ValueError, match="allow_unmatched does not apply"):
        run(mdata, flavor="paper", allow_unmatched=True)
    run(mdata, flavor="paper")
    assert not mdata.uns["synmatch"]["params"]["allow_unmatched"]
    assert (partner_rows(mdata) >= 0).all()


def test_transfer_finds_the_only_matched_target():
    pair = si.datasets.simulate_modalities(100)
    mdata = md.MuData({"third": pair["atac"].copy(), **pair.mod})
    run(mdata, ("rna", "atac"))
    si.tl.transfer(mdata, "cell_type", source="rna", target="atac", key_added="named")
    si.tl.transfer(mdata, "cell_type", source=mdata["rna"], key_added="found")
    assert mdata["atac"].obs["found"].equals(mdata["atac"].obs["named"])
    run(mdata, ("rna", "third"), key_added="other")
    with pytest.raises(ValueError, match=r"Name the target.*'atac', 'third'"):
        si.tl.transfer(mdata, "cell_type", source="rna")
    si.tl.transfer(mdata, "cell_type", source="rna", matching_key="other")
    assert "cell_type_transferred" in mdata["third"].obs
    with pytest.raises(ValueError, match="matching_key needs"):
        si.tl.transfer(mdata, "cell_type", source="rna", use_rep="X_other", matching_key="other")


def test_unknown_is_no_label():
    partners = []
    for placeholder in (None, "Unknown"):
        mdata = si.datasets.simulate_modalities(120, n_types=3)
        for adata in mdata.mod.values():
            adata.obs["hint"] = [label if row < 30 else placeholder for row, label in enumerate(adata.obs["cell_type"])]
        si.tl.synmatch(mdata, label_key="hint")
        partners.append(mdata["rna"].obs["synmatch_partner"])
    assert partners[0].equals(partners[1])
