"""Fills the reference page with every public name, so that it cannot fall behind the package."""

import ast
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1] / "jaxuq"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "reference.md":
        return markdown
    for module, folder, prefix in (("jaxuq", PACKAGE, "uq"), ("jaxuq.drive", PACKAGE / "drive", "uq.drive")):
        imports = ast.parse((folder / "__init__.pyi").read_text()).body
        public = {name.name: line.module for line in imports if isinstance(line, ast.ImportFrom) for name in line.names}
        for name, source in sorted(public.items()):
            if source:
                markdown += f"\n\n::: {module}.{source}.{name}\n    options:\n      heading: {prefix}.{name}"
    return markdown
