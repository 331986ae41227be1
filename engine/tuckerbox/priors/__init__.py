"""Priors on the rows of a factor."""
