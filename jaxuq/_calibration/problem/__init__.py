"""What the user states: the unknowns, their priors, the populations and the noise."""
