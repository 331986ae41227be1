"""Multilinear algebra: contractions, expansions and small solves."""
