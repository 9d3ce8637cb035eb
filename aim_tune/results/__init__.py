"""What a run found, the rule that chooses from it, and its folder. Nothing here imports torch."""
