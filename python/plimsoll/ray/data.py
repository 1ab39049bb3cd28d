"""Batch inference over a Ray Data dataset."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._keywords import describe_unknown
from ..engine.arg_utils import EngineArgs, _count
from ..errors import InvalidInputError
from ._engine_stage import EngineStage, RowFunction
from ._workers import resources_for

if TYPE_CHECKING:
    from ray.data import Dataset

__all__ = ["EngineProcessorConfig", "build_processor", "vLLMEngineProcessorConfig"]

_MOST_COUNT = 2**20


@dataclass(frozen=True, kw_only=True)
class EngineProcessorConfig:
    """The names are those of Ray's own configuration for vLLM. docs/ray.md describes them."""

    model_source: str | os.PathLike[str]
    engine_kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may hold a token
    batch_size: int = 32
    concurrency: int | tuple[int, int] = 1
    max_concurrent_batches: int = 8
    max_pending_requests: int | None = None
    should_continue_on_error: bool = True
    num_gpus: float | None = None
    num_cpus: float | None = None
    memory: int | None = None
    accelerator_type: str | None = None
    runtime_env: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("batch_size", "max_concurrent_batches", "max_pending_requests"):
            _count(name, getattr(self, name), 1, _MOST_COUNT)
        self._pool_size()

    def _pool_size(self) -> tuple[int, int]:
        sizes = self.concurrency
        match (sizes, sizes) if isinstance(sizes, int) else sizes:
            case (int(least), int(most)) if 1 <= least <= most:
                return least, most
        raise InvalidInputError(
            f"concurrency is {sizes!r}; give a number of actors, or the least and the most"
        )


vLLMEngineProcessorConfig = EngineProcessorConfig


def build_processor(
    config: EngineProcessorConfig,
    preprocess: RowFunction | None = None,
    postprocess: RowFunction | None = None,
    *,
    builder_kwargs: Mapping[str, Any] | None = None,
) -> Callable[["Dataset"], "Dataset"]:
    """A function that gives a dataset with one result for each row of another.

    `preprocess` adds columns to a row, and `postprocess` chooses those of its result. Both run in
    the engine's actor, so what they pass to it need not fit into Arrow's types.
    """
    chat_defaults = dict(builder_kwargs or {})
    for key in chat_defaults.keys() - {"chat_template_kwargs"}:
        raise TypeError(describe_unknown("a key of builder_kwargs", key, ["chat_template_kwargs"]))
    # A mistake shows here, and not in an actor minutes later.
    settings = EngineArgs(config.model_source, **config.engine_kwargs)._settings()

    def process(dataset: "Dataset") -> "Dataset":
        from ray.data import ActorPoolStrategy

        least, most = config._pool_size()
        names = ("num_gpus", "num_cpus", "memory", "accelerator_type", "runtime_env")
        options = resources_for(settings, {name: getattr(config, name) for name in names})
        # A block is what goes to one actor, and what is done again if that actor dies.
        blocks = dataset.repartition(target_num_rows_per_block=config.batch_size)
        stage: Any = EngineStage
        return blocks.map_batches(
            stage,
            batch_size=config.batch_size,
            batch_format="pyarrow",
            compute=ActorPoolStrategy(
                min_size=least,
                max_size=most,
                max_concurrent_calls_per_actor=config.max_concurrent_batches,
                max_tasks_in_flight_per_actor=config.max_concurrent_batches,
            ),
            fn_constructor_args=(config, preprocess, postprocess, chat_defaults),
            **options,
        )

    return process
