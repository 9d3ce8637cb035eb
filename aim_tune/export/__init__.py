"""Write what a server needs to run a chosen setting. Nothing that writes an export imports torch."""
