"""Drawing which populations of a matching went where, and on what evidence."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._annotated.cells import labels_of
from .._annotated.matching import StoredMatching
from .._numerics.voting import indicator, row_shares, vote
from ._canvas import FONT, colors_of, inches, panels, text

NO_COUNTERPART = "(no counterpart)"
_UNLABELLED = "(no label)"
_GAP, _BAR, _LEAST_FLOW = 0.25, 0.04, 0.002


def evidence_caption(stored: StoredMatching) -> str:
    """Say in a line or two what the matching rests on."""
    entry, parts = stored.entry, []
    params, findings = entry["params"], entry.get("evidence", {})
    if "through" in params:
        return f"evidence: each side's matching with {text(params['through'])}"
    for name, finding in findings.items():
        p_value = "" if np.isnan(finding["p_value"]) else f", p ≤ {np.ceil(finding['p_value'] * 1000) / 1000:g}"
        parts.append(f"{name} {finding['outcome']} (n = {finding['n']:,}{p_value})")
    parts += [f"{params['n_known_pairs']:,} known pairs"] if params["n_known_pairs"] else []
    parts.append(f"shape (fit {entry['diagnosis']['fit']:.2f})")
    lines = ["evidence: " + "; ".join(parts) + ": not settled" * bool(entry["diagnosis"]["ambiguous"])]
    if "links" in entry:
        lines.append("links that agree best: " + ", ".join(map(text, entry["links"]["feature"].iloc[:4])))
    return "\n".join(lines)


def populations(stored: StoredMatching, key: str) -> pd.Categorical:
    """Return the own cells' labels. Where only the other side has the column, they are those of a transfer."""
    if key in stored.own.adata.obs or key not in stored.other.adata.obs:
        labels = labels_of(stored.own.adata, key)
    else:
        known = labels_of(stored.other.adata, key)
        labels = pd.Categorical.from_codes(vote(stored.edges(), known.codes.astype(np.int64))[0], known.categories)
        labels = labels.add_categories(NO_COUNTERPART)
        labels[stored.novel()] = NO_COUNTERPART
    return labels.add_categories(_UNLABELLED).fillna(_UNLABELLED).remove_unused_categories()


def draw_flows(stored: StoredMatching, key: str, ax: Axes | None) -> Axes:
    """Draw ribbons from the second modality's populations to those of the first that their cells were matched to."""
    left, right = populations(stored, key), populations(back := stored.reversed(), key)
    novel, members = back.novel(), indicator(right.codes, len(right.categories))
    drawn = (row_shares(back.edges()) @ indicator(left.codes, len(left.categories))) * ~novel[:, None]
    flows = pd.DataFrame((drawn.T @ members).toarray(), left.categories, right.categories)
    if novel.any():
        flows.loc[NO_COUNTERPART] = novel @ members
    flows /= len(novel)
    # Each population stands opposite the one that most of it went to, so that ribbons cross little.
    flows = flows.iloc[:, np.argsort(flows.to_numpy().argmax(axis=0), kind="stable")]
    owner = stored.own if key in stored.own.adata.obs else stored.other
    colors = colors_of(owner.adata, key, named := flows.index.drop([NO_COUNTERPART, _UNLABELLED], errors="ignore"))
    colors = np.vstack([colors, [0.6, 0.6, 0.6, 1]])[named.get_indexer(flows.index)]
    (ax,) = panels(ax, (4.6 + inches(flows.index) + inches(flows.columns), max(3.6, 1 + 0.3 * max(flows.shape))))
    tops = []
    for place, sizes in enumerate((flows.sum(axis=1), flows.sum(axis=0))):
        gap = (_GAP + 0.03 * max(flows.shape)) / max(len(sizes) - 1, 1)
        tops.append((sizes.cumsum() - sizes).to_numpy() + gap * np.arange(len(sizes)))
        shades = colors if place == 0 else "dimgrey"
        ax.bar(place + _BAR * (place - 0.5), sizes, _BAR, tops[-1], color=shades)
        for name, middle in zip(sizes.index, tops[-1] + sizes / 2, strict=True):
            ax.text(
                place + 3 * _BAR * (place - 0.5),
                middle,
                text(name),
                ha=("right", "left")[place],
                va="center",
                fontsize=FONT,
            )
    x = np.linspace(0, 1, 30)
    for (i, j), flow in np.ndenumerate(flows.to_numpy()):
        if flow >= _LEAST_FLOW:
            top = tops[0][i] + (tops[1][j] - tops[0][i]) * (1 - np.cos(np.pi * x)) / 2
            ax.fill_between(x, top, top + flow, color=colors[i], alpha=0.55, linewidth=0)
        tops[0][i] += flow
        tops[1][j] += flow
    for place, side in enumerate((stored.own, stored.other)):
        ax.text(
            place, -0.03, text(side.name) + " (transferred)" * (key not in side.adata.obs), ha="center", va="bottom"
        )
    ax.invert_yaxis()
    ax.set_axis_off()
    return ax
