"""The paths by which vLLM's server is started."""
