"""From a budget to a choice: the space, the study, the race, the holdout and the front."""
