"""Where to put the runs of a model, as points in the unit cube."""
