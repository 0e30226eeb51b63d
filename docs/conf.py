"""The site is built from the project's root, so that a link works there as it does in a clone."""

import logging
from importlib import metadata

# The theme turns on the root logger, and these two would then narrate their import.
for library in ("arviz", "pytensor.configparser"):
    logging.getLogger(library).setLevel(logging.WARNING)

project = html_title = "ebhb"
release = metadata.version("ebhb")
html_theme = "furo"
html_show_copyright = False

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_external_toc"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/**"]
exclude_patterns = [".*", "**/.ipynb_checkpoints"]
external_toc_path = "docs/contents.yml"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
