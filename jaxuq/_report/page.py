"""The HTML of a result. Jinja escapes every string, so names from the user's data stay text."""

import base64
import io
import os
from typing import TYPE_CHECKING

import jinja2

from .._runtime.files import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cells = list[list[str]]  # the first row and the first column are headers

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("jaxuq", "_report"), autoescape=True)


def render_summary(method: str, findings: list[str], table: Cells) -> str:
    """The table and the findings alone, for a notebook."""
    return _TEMPLATES.get_template("summary.html").render(method=method, findings=findings, table=table)


def write_page(
    path: str | os.PathLike,
    method: str,
    findings: list[str],
    table: Cells,
    figures: dict[str, "Figure"],
    tables: dict[str, Cells],
) -> None:
    images = {title: _encoded(figure) for title, figure in figures.items()}
    page = _TEMPLATES.get_template("page.html").render(
        method=method, findings=findings, table=table, images=images, tables=tables
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _encoded(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=96)
    return base64.b64encode(buffer.getvalue()).decode()
