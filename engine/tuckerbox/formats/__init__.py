"""The files that Tuckerbox writes: datasets, checkpoints and tables of answers."""
