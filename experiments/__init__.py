"""Seeded scripts that reproduce the papers and measure the library."""
