"""Find the best settings within a budget: the space, the study, successive halving and the holdout."""
