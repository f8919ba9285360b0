"""Naming a mistake: the candidate's numbers are held against what a model of each predicts."""
