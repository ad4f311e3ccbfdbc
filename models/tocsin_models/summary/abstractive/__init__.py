"""A pointer-generator with coverage (See et al. 2017) on a frozen T5, conditioned on topic weights."""
