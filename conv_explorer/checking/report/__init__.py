"""What a check found: as data, in words, and as a page."""
