project = "sb3-pool-explore"
copyright = "2027, the sb3-pool-explore contributors"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "sphinx_rtd_theme"
exclude_patterns = ["_build"]
myst_heading_anchors = 4
autodoc_typehints = "none"
