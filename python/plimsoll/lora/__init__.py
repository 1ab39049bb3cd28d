"""Paths that scripts written for vLLM import from."""
