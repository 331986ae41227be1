"""The Tuckerbox engine: probabilistic tensor factorization on NumPy, SciPy and numba."""
