"""Find the answer in a model's output, and score it against a label.

A `whole_…` function parses a text only if all of it is one value. A `read_…` function finds the answer in an output.
"""
