"""Sampling a log density over a flat vector. Knows nothing of models or data."""
