"""Draws as the user meets them: named, summarised, stored and reported."""
