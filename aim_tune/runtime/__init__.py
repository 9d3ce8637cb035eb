"""The patched model. This is the only package that knows the insides of transformers."""
