"""vLLM's clean-up calls. Plimsoll has no process groups, and an engine's memory goes with it."""

__all__ = [
    "cleanup_dist_env_and_memory",
    "destroy_distributed_environment",
    "destroy_model_parallel",
]


def destroy_model_parallel() -> None:
    """There is nothing to destroy."""


def destroy_distributed_environment() -> None:
    """There is nothing to destroy."""


def cleanup_dist_env_and_memory(shutdown_ray: bool = False) -> None:
    """There is nothing to clean up."""
