from scintegrate.cli import main


def test_demo_writes_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["demo.png"]
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert "6 of 6 cell types mixed across batches, and 0 merged" in capsys.readouterr().out


def test_demo_keeps_an_existing_file(tmp_path, capsys):
    (tmp_path / "mine.png").write_text("mine")
    assert main(["demo", "-o", str(tmp_path / "mine.png")]) == 1
    assert main(["demo", "-o", str(tmp_path / "cells.h5ad")]) == 1
    assert (tmp_path / "mine.png").read_text() == "mine"
    assert "--overwrite" in capsys.readouterr().err
