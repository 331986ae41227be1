"""Cells and their labels: how they are ordered, merged, timed and split into folds."""
