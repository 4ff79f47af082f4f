"""From a table to the measurements, conditions and units that a model is compared with."""
