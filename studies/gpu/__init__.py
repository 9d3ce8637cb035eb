"""Everything that needs a GPU, in one command that needs no network: python -m studies.gpu"""
