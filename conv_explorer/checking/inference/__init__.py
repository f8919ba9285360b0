"""Naming what no model predicts, from experiments on the candidate."""
