"""Cut a multimodal LLM's visual tokens, and find how far they can be cut."""
