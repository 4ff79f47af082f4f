"""Polynomial chaos: the expansion, and three ways to find its coefficients."""
