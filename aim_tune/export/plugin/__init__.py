"""The code inside a vLLM plugin. It runs in the server, from a copy, beside vLLM's own transformers."""
