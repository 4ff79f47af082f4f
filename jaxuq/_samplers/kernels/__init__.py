"""The samplers: each is a step for one chain, and its tuning. Only this folder imports BlackJAX."""
