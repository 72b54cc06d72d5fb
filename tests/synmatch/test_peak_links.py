import mudata as md
import numpy as np
import pandas as pd
import pytest

import scintegrate as si
from scintegrate._synmatch.peak_links import correlate, profiles


@pytest.fixture(scope="module")
def linked():
    mdata = si.datasets.simulate_counts(1500, ("atac", "rna"), composition=np.ones(30))
    si.tl.synmatch(mdata)
    si.tl.link_peaks(mdata, window=70_000)
    return mdata


def test_peaks_beyond_the_links_are_found_and_unrelated_ones_are_not(linked):
    tested = si.get.peak_links(linked, fdr=None)
    by_distance = tested.groupby(tested["distance"].round(-4))["z"].mean()
    assert by_distance[30_000] > 1.5
    assert abs(by_distance[60_000]) < 0.3
    assert (tested["p_value"][tested["distance"] > 50_000] < 0.01).mean() < 0.03


def test_scores_equal_their_definitions():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(40, 2))
    genes, peaks = ((states @ rng.normal(size=(2, n)) + rng.normal(size=(40, n))).astype(np.float32) for n in (3, 50))
    sizes, strata = np.ones(40), np.arange(50) % 2
    correlation, z, _ = correlate(profiles(genes, sizes), profiles(peaks, sizes), strata, np.array([[1, 7]]))[:, 0]
    everything = np.corrcoef(genes[:, 1], peaks.T)[0, 1:]
    assert correlation == pytest.approx(everything[7], abs=1e-5)
    assert z == pytest.approx((everything[7] - everything[1::2].mean()) / everything[1::2].std(), abs=1e-4)


def test_shuffled_pairs_give_no_links(linked):
    atac, rna = linked["atac"].copy(), linked["rna"].copy()
    with pytest.raises(ValueError, match=r"only 0 cells.*namesake"):
        si.tl.link_peaks(md.MuData({"rna": rna, "atac": atac}), paired=True)
    atac.obs_names = rna.obs_names
    si.tl.link_peaks(mdata := md.MuData({"rna": rna, "atac": atac}), paired=True)
    assert len(si.get.peak_links(mdata)) <= 1
    assert (si.get.peak_links(mdata, fdr=None)["p_value"] < 0.05).mean() < 0.07


def test_saving_export_and_plot(linked, tmp_path):
    si.io.write(linked, tmp_path / "out.h5mu")
    links = si.get.peak_links(loaded := md.read_h5mu(tmp_path / "out.h5mu"), fdr=0.5)
    si.io.write_peak_links(loaded, tmp_path / "links.bedpe", fdr=0.5)
    lines = pd.read_csv(tmp_path / "links.bedpe", sep="\t", header=None)
    assert len(lines) == len(links) > 0
    assert set(lines[0] + ":" + lines[1].astype(str) + "-" + lines[2].astype(str)) == set(links["peak"])
    assert (lines[5] == linked["rna"].var.loc[lines[6], "start"].to_numpy()).all()
    ax = si.pl.peak_links(loaded, gene := links["gene"][0], fdr=0.5, show=False)
    assert len(ax.lines) == 2 + (links["gene"] == gene).sum()
    with pytest.raises(ValueError, match="data file"):
        si.io.write_peak_links(loaded, tmp_path / "out.h5mu")


def test_plots_name_the_evidence_and_the_populations():
    mdata = si.datasets.simulate_counts(300, composition=[[8, 0, 4, 3, 2], [8, 6, 4, 3, 2]])
    si.tl.synmatch(mdata)
    texts = [own.get_text() for own in si.pl.matching(mdata, "cell_type", kind="populations", show=False).texts]
    assert (texts.count("type_0"), texts.count("type_1"), texts.count("(no counterpart)")) == (2, 1, 1)
    assert "links passed (n = 20" in texts[-1]
    del mdata["protein"].obs["cell_type"]
    ax = si.pl.confidence(mdata, groupby="cell_type", show=False)
    assert ax.get_yticklabels()[-1].get_text() == "(no counterpart)"
    assert ax.lines[1].get_xdata()[-1] == 0
