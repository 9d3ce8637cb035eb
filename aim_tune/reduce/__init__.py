"""Merging, ranking and pruning as pure tensor functions."""
