"""The code inside a transformers export. It runs in the server, from a copy."""
