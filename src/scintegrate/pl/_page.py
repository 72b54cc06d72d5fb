"""The parts of a self-contained web page. All text is escaped here, so no name of a user's becomes markup."""

import base64
from collections.abc import Iterable
from html import escape
from io import BytesIO

import pandas as pd
from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #eee }
td { white-space: pre-line }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, parts: Iterable[str]) -> str:
    """Return the whole page, from parts that the functions below made."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{element('title', title)}\n<style>{_STYLE}</style>\n</head>\n<body>\n{element('h1', title)}\n"
        + "\n".join(parts)
        + "\n</body>\n</html>\n"
    )


def element(tag: str, content: object) -> str:
    """Return text in an element."""
    return f"<{tag}>{escape(str(content))}</{tag}>"


def bullets(lines: Iterable[str]) -> str:
    """Return a list."""
    return f"<ul>{''.join(element('li', line) for line in lines)}</ul>"


def table(frame: pd.DataFrame) -> str:
    """Return a table without its index."""
    rows = [("th", frame.columns), *(("td", row) for row in frame.itertuples(index=False))]
    lines = (f"<tr>{''.join(element(tag, value) for value in values)}</tr>" for tag, values in rows)
    return "<div><table>\n" + "\n".join(lines) + "\n</table></div>"


def picture(figure: Figure, description: str) -> str:
    """Return a figure as an image inside the page."""
    figure.savefig(image := BytesIO(), format="png", dpi=130)
    return (
        f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )
