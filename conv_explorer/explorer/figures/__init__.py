"""Pictures, and their export to files."""
