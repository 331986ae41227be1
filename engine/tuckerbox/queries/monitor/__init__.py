"""Finds the faults of series from their values alone, since a fit follows whatever lasts.

    transformed value = season + what its peers say + its own course + noise

`watch` is the entry point. It fits each part without the faults, and looks for them again.
"""
