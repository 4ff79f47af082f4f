"""`calibrate`: from a model, data and priors to a checked posterior."""
