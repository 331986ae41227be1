"""Choosing what a spec leaves on "auto", from the training cells alone."""
