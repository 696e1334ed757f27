"""Sphinx's settings."""

import re
from pathlib import Path

from sphinx.application import Sphinx

import fastcpd

project, release = "fastcpd", fastcpd.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
html_theme, html_title, html_show_copyright = "furo", f"fastcpd {release}", False
smartquotes, default_role = False, "code"
myst_heading_anchors = 3

autodoc_typehints, autodoc_preserve_defaults, autodoc_member_order = "none", True, "bysource"
numpydoc_show_class_members, numpydoc_class_members_toctree = False, False
toc_object_entries_show_parents = "hide"

_README = Path(__file__).parents[1] / "README.md"
_LINKS = {"](docs/": "](", "](LICENSE)": "](../LICENSE)", "](CHANGELOG.md)": "](changelog.md)"}


def _open_with_readme(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        app.env.note_dependency(_README)
        readme = _README.read_text("utf-8")
        for link, from_here in _LINKS.items():
            readme = readme.replace(link, from_here)
        source[0] = f"{readme}\n{source[0]}"


def _escape_bars(app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """In our docstrings |a| is an absolute value, and no substitution."""
    lines[:] = [re.sub(r"\|\w+\|", r"\\\g<0>", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("source-read", _open_with_readme)
    app.connect("autodoc-process-docstring", _escape_bars)
