"""Streaming the rows of a file, a folder or a dataset, whatever their columns mean."""
