"""The explorer in Jupyter: ipywidgets controls around one anywidget view, which also exports as a page."""
