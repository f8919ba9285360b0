"""The cases on which a candidate is tried: sketched, narrowed to what it takes, swept and shrunk."""
