"""Gaussian processes: correlations, their estimation, and the surrogate that they make."""
