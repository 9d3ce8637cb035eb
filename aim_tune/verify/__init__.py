"""Check that a running server does what a run measured. Nothing here imports torch."""
