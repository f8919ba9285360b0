"""Writing HTML, files and reports, each in one way."""
