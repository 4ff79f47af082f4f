"""Orthonormal polynomials, one-dimensional rules and sparse grids. Sees only distributions."""
