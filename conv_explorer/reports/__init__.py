"""The public reports: they join data to text, HTML and figures."""
