import re
from pathlib import Path

import scintegrate


def test_one_file_holds_the_private_names_of_anndata():
    files = Path(scintegrate.__file__).parent.rglob("*.py")
    private = re.compile(r"\b(anndata|ad|mudata|adata|mdata|view)\._[a-z]")
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == ["private.py"]
