"""Draw the README's picture: python docs/images/draw.py."""

from pathlib import Path

import scintegrate as si

adata = si.datasets.kang_ifnb()
si.tl.inmf(adata, "batch")
figure = si.pl.integration(adata, "cell_type", max_cells=adata.n_obs, return_fig=True)
figure.savefig(Path(__file__).with_name("blood.png"), dpi=90)
