"""The cost of a multimodal request under AIM, computed without torch."""
