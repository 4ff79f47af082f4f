"""The samplers: each is a step for one chain, and its tuning. Only this folder imports BlackJAX."""

import lazy_loader

# Loaded when a kernel is first traced, which the default path on a CPU never does.
blackjax = lazy_loader.load("blackjax")
