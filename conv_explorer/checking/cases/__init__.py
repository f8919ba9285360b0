"""The cases on which a candidate is tried: swept, widened to the fast paths, and shrunk."""
