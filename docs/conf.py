"""The manual's settings. It builds offline: notebooks are not executed, and no other site's index is fetched."""

import scintegrate

project, author, release = "scintegrate", "The scintegrate developers", scintegrate.__version__
copyright = author
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
templates_path = ["_templates"]
html_theme, html_title = "furo", f"scintegrate {release}"
default_role = "literal"
nb_execution_mode = "off"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
autodoc_typehints, toc_object_entries = "none", False
napoleon_use_rtype, napoleon_use_ivar = False, True
napoleon_custom_sections = [("Returns", "notes_style")]  # prose and a list of fields, as in scanpy
autosummary_ignore_module_all = False
