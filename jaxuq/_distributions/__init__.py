"""One-dimensional distributions, each a monotone map from a standard normal score."""
