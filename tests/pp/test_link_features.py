import gzip
import logging

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest

import scintegrate as si

GENES = ["CD3D", "CD3E", "CD4", "CD8A", "ITGA2B", "IL2RA", "ISG20", "HLA-DRA", "PDCD1", "IGHG1", "TRAC", "NCAM1", "KIT"]
PLACES = pd.DataFrame(
    {
        "gene": ["A", "B", "C"],
        "chrom": ["1", "1", "X"],
        "start": [5001, 20001, 1],
        "end": [6000, 21000, 50],
        "strand": ["+", "-", "+"],
    }
)
PEAKS = ["chr1:2500-3000", "chr1:2900-3001", "chr1:5999-6100", "chr1:6000-6100", "chr1:19000-19500", "chr1:22500-22600"]
GTF = """#!genome-build test
1\tx\tgene\t5001\t6000\t.\t+\t.\tgene_id "ENSG1.4"; gene_name "A";
1\tx\texon\t20001\t20100\t.\t-\t.\tgene_id "ENSG2.1"; transcript_id "T"; gene_name "B";
1\tx\texon\t20900\t21000\t.\t-\t.\tgene_id "ENSG2.1"; transcript_id "T"; gene_name "B";
"""


def named(**modalities):
    def modality(names):
        return ad.AnnData(np.tile(np.arange(1.0, len(names) + 1), (2, 1)), var=pd.DataFrame(index=names))

    return md.MuData({name: modality(names) for name, names in modalities.items()})


@pytest.mark.parametrize(
    ("antibody", "genes"),
    [
        ("CD8a", {"CD8A"}),
        ("CD3_TotalSeqB", {"CD3D", "CD3E"}), ("HLA.DR", {"HLA-DRA"}), ("PD-1 (CD279)", {"PDCD1"}),
        ("CD25", {"IL2RA"}), ("CD4.1", {"CD4"}), ("CD41", {"ITGA2B"}), ("adt:CD4-1", {"CD4"}),
        ("Hu.CD4_RPA.T4", {"CD4"}),
        ("anti-human CD56 (NCAM)", {"NCAM1"}), ("TCR \u03b1/\u03b2", {"TRAC"}), ("C-kit (CD117)", {"KIT"}),
        ("CD4:SK3|CD4|AHS0032|pAbO", {"CD4"}), ("IgG1", set()),
        ("Mouse IgG2a, k Isotype Ctrl", set()), ("CD19", set()),
    ],
)  # fmt: skip
def test_antibodies(antibody, genes):
    links = si.pp.link_features(named(rna=[f"rna:{gene}" for gene in GENES], panel=[antibody, "PD1", "TIM-3"]))
    assert set(links.loc[links["panel"] == antibody, "rna"].str.removeprefix("rna:")) == genes


def test_what_stays_unlinked_is_logged(caplog):
    with caplog.at_level(logging.INFO, "scintegrate"):
        si.pp.link_features(named(rna=GENES, adt=["CD4", "CD999", "IgG1_control"]))
    assert "Not linked: 'CD999'. Controls: 'IgG1_control'." in caplog.text


def test_equal_names_and_symbols_beside_ids():
    mdata = named(rna=["ENSG1", "ENSG2", "7"], spatial=["spatial:Gad1", "Sst", "7"])
    with pytest.raises(ValueError, match="No feature of 'rna'"):
        si.pp.link_features(mdata)
    mdata["rna"].var["feature_name"] = ["SST", "GAD1", "7"]
    assert si.pp.link_features(mdata).to_numpy().tolist() == [["ENSG2", "spatial:Gad1", 1, 1], ["ENSG1", "Sst", 1, 1]]


@pytest.mark.parametrize("form", ["table", "indexed", "gtf", "gtf by id", "csv"])
@pytest.mark.parametrize("separator", [":", "-"])
def test_peaks_reach_promoters_by_strand(form, separator, tmp_path):
    (tmp_path / "g.gtf.gz").write_bytes(gzip.compress(GTF.encode()))
    saved = PLACES.assign(start=PLACES["start"].map("{:,}".format))
    saved.to_csv(tmp_path / "g.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    sources = {"table": PLACES, "indexed": PLACES.set_index("gene"), "csv": tmp_path / "g.csv"}
    a, b = names = ["ENSG1", "ENSG2"] if form == "gtf by id" else ["A", "B"]
    peaks = [peak.replace(":", separator) for peak in PEAKS]
    links = si.pp.link_features(named(rna=names, atac=peaks), genes=sources.get(form, tmp_path / "g.gtf.gz"))
    assert links[["rna", "atac"]].to_numpy().tolist() == [[a, peaks[1]], [a, peaks[2]], [b, peaks[5]]]


@pytest.mark.parametrize(
    ("genes", "message"),
    [
        (None, "For peaks, pass"),
        (PLACES.drop(columns="start"), "needs the columns"),
        (PLACES.assign(end=["6000", "21 kb", "50"]), "whole numbers, but has '21 kb'"),
        (PLACES.assign(gene=["P", "Q", "R"]), "no feature of 'rna'"),
        (PLACES.assign(chrom="NC_000001.11"), "Check the genes' names and the genome"),
    ],
)
def test_bad_genes_are_named(genes, message):
    with pytest.raises(ValueError, match=message):
        si.pp.link_features(named(rna=["A", "B"], atac=PEAKS), genes=genes)


def test_gene_activity_adds_the_overlapping_peaks():
    activity = si.pp.gene_activity(named(atac=PEAKS)["atac"], PLACES)
    assert activity.to_df().iloc[0].to_dict() == {"A": 2 + 3, "B": 6}
    assert activity.var["n_peaks"].tolist() == [2, 1]
