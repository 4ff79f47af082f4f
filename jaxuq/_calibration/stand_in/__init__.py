"""A surrogate in the place of the model: its inputs, its runs, and its check against the true model."""
