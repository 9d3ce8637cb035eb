"""Run settings on items: cached features, shared layers, teacher forcing and comparisons."""
