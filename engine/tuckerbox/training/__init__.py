"""One fit of a resolved spec, from its start to a predictor."""
