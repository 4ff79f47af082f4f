"""Cheap stand-ins for a model. Sees a model and distributions, and nothing of data or samplers."""
