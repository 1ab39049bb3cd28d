"""What LLM and AsyncLLM have in common."""

import weakref
from typing import Any, Generic, NoReturn, TypeVar

from ._backend import Backend
from ._lifetime import leaves_no_reference
from .sampling_params import SamplingParams
from .tokenizer import Tokenizer

_Backend = TypeVar("_Backend", bound=Backend)
_Self = TypeVar("_Self", bound="Owner[Any]")


class Owner(Generic[_Backend]):
    """Closes its backend when it is dropped. Nothing that it hands out refers back to it."""

    def _adopt(self, backend: _Backend) -> None:
        self._backend = backend
        self._tokenizer: Tokenizer | None = None
        weakref.finalize(self, backend.close)

    def close(self) -> None:
        """Ends unfinished requests, and gives all memory back before it returns."""
        self._backend.close()
        self._tokenizer = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @leaves_no_reference
    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"an {type(self).__name__} cannot be pickled or copied; create it in the process that "
            "uses it, or serve the model and use LLM.connect(url)"
        )

    @leaves_no_reference
    def get_tokenizer(self) -> Tokenizer:
        """It holds nothing of the engine, and outlives it."""
        if self._tokenizer is None:
            self._tokenizer = Tokenizer(self._backend.open_vocabulary())
        return self._tokenizer

    @leaves_no_reference
    def get_default_sampling_params(self) -> SamplingParams:
        """With the values of the model's generation_config.json."""
        return self._backend.default_sampling_params()

    @leaves_no_reference
    def get_plan(self) -> dict[str, Any]:
        """What the model needs, and what was decided to make it fit, as `plimsoll plan --json`."""
        return self._backend.plan()

    @leaves_no_reference
    def get_memory(self) -> dict[str, Any]:
        """Each pool's limit, accounts and measured size, as GET /memory."""
        return self._backend.memory()
