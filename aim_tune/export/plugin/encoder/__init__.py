"""The encoder step around vLLM's own vision blocks. The tensor work is that of `aim_tune.runtime.encoder`."""
