"""Scoring: from what a model wrote, to the answer in it, to how near that is to a label."""
