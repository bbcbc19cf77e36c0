"""Sphinx's settings. ``make docs`` builds the site, which needs no network to be built or to be read."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

import csefe_pyro

project, release = "csefe_pyro", csefe_pyro.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx_click"]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
autodoc_member_order, autodoc_typehints, autodoc_inherit_docstrings = "bysource", "none", False
add_module_names, toc_object_entries_show_parents = False, "hide"

# The notebooks are stored with no outputs, so those on the site are always of the code that built it.
nb_execution_mode, nb_execution_timeout, nb_execution_in_temp = "force", 1200, True
nb_execution_raise_on_error, nb_output_stderr = True, "remove"

html_theme, html_title, html_show_copyright, html_math_renderer = "furo", f"csefe_pyro {release}", False, "mathml"


def _write_math(writer: Any, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        writer.body.append(f'<div class="math-wrapper"><p>{convert(node.astext(), display="block")}</p></div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def setup(app: Any) -> None:
    """Formulas become MathML, which browsers draw with no script."""
    app.add_html_math_renderer("mathml", (_write_math, None), (_write_math, None))
