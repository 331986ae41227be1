"""Predictions of held-out cells, and the calibration and the figures that come from them."""
