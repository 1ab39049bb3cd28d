"""The actor of a Ray Data job. All of its batches feed one engine, row by row."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from .._keywords import collected_warnings
from .._loader import load_native
from ..async_llm import AsyncLLM
from ..errors import InvalidInputError, OverloadedError, PlimsollError, UnavailableError
from ..outputs import RequestOutput
from . import _rows
from ._rows import ERROR_COLUMN, NOTICE_COLUMN, Row
from ._workers import make_way_for_restart, settings_in_worker

if TYPE_CHECKING:
    from .data import EngineProcessorConfig

RowFunction = Callable[[Row], Mapping[str, Any]]
_RETRY_SECONDS = (0.5, 2, 8)


def _describe(error: Exception, step: str) -> str:
    place = "" if isinstance(error, PlimsollError) or not step else f" in {step}"
    return f"{type(error).__name__}{place}: {error}"


def _table_of(rows: list[Row]) -> Any:
    import pyarrow
    from ray.data.block import BlockAccessor

    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    columns = {name: [row.get(name) for row in rows] for name in names}
    table = BlockAccessor.for_block(BlockAccessor.batch_to_block(columns)).to_arrow()
    # A batch in which every row failed must have the same types as the others.
    for index, column in enumerate(table.schema):
        is_tokens = column.name in ("generated_tokens", "prompt_token_ids")
        if is_tokens and column.type == pyarrow.list_(pyarrow.null()):
            typed = table[index].cast(pyarrow.list_(pyarrow.int64()))
            table = table.set_column(index, column.name, typed)
    return table


class EngineStage:
    def __init__(
        self,
        config: "EngineProcessorConfig",
        preprocess: RowFunction | None,
        postprocess: RowFunction | None,
        chat_defaults: Row,
    ) -> None:
        self._engine = AsyncLLM(config.model_source, **settings_in_worker(config.engine_kwargs))
        self._preprocess, self._postprocess = preprocess, postprocess
        self._chat_defaults = chat_defaults
        self._should_continue = config.should_continue_on_error
        self._default_params = self._engine.get_default_sampling_params()
        # The queue must not run dry between two steps.
        most_pending = config.max_pending_requests or 2 * self._engine.get_plan()["max_num_seqs"]
        self._pending = asyncio.Semaphore(most_pending)
        self._request_ids = map(str, itertools.count())
        # One thread, as the user's functions need not be safe for more.
        self._user_thread = ThreadPoolExecutor(1)

    async def __call__(self, batch: Any) -> Any:
        from ray.data.block import BlockAccessor

        rows = BlockAccessor.for_block(batch).iter_rows(public_row_format=True)
        tasks = [asyncio.create_task(self._process(dict(row))) for row in rows]
        try:
            results = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        for column, kind in ((ERROR_COLUMN, "failed"), (NOTICE_COLUMN, "have a notice")):
            if texts := [result[column] for result in results if result[column]]:
                load_native().log_warning(
                    f"{len(texts)} of a batch's {len(results)} rows {kind}; see {column}. "
                    f"The first: {texts[0]}"
                )
        return _table_of(results) if results else batch

    async def _process(self, row: Row) -> Row:
        async with self._pending:
            added: Row = {}
            output, step = None, "preprocess"
            problem = row.get(ERROR_COLUMN) or ""  # from an earlier processor
            with collected_warnings() as notices:
                try:
                    if not problem:
                        if self._preprocess:
                            added = await self._call_user(self._preprocess, row)
                        step = ""
                        output = await self._generate(_rows.request_fields(row, added))
                except Exception as error:
                    problem = await self._excuse(error, step)
            if earlier := row.get(NOTICE_COLUMN):
                notices.insert(0, earlier)
            columns = _rows.result_columns(output)
            if "prompt" not in row and "prompt" not in added:
                columns["prompt"] = (output and output.prompt) or ""

            storable = {key: added[key] for key in added if key not in _rows.REQUEST_KEYS}
            result = row | storable | columns
            if self._postprocess:
                try:
                    result = await self._call_user(self._postprocess, row | added | columns)
                except Exception as error:
                    problem = problem or await self._excuse(error, "postprocess")
            return result | {ERROR_COLUMN: problem, NOTICE_COLUMN: "\n".join(notices)}

    async def _call_user(self, function: RowFunction, row: Row) -> Row:
        loop = asyncio.get_running_loop()
        result = await loop.run_in_executor(self._user_thread, function, dict(row))
        if not isinstance(result, Mapping):
            raise TypeError(f"it must return a dict, not {type(result).__name__}")
        return dict(result)

    async def _generate(self, fields: Row) -> RequestOutput:
        if "messages" in fields and (usual := self._chat_defaults.get("chat_template_kwargs")):
            fields["chat_template_kwargs"] = {**usual, **fields.get("chat_template_kwargs", {})}
        for seconds in _RETRY_SECONDS:
            try:
                return await self._generate_once(fields)
            except (OverloadedError, UnavailableError):
                await self._engine.check_health()  # a shortage passes, but a dead engine does not
                await asyncio.sleep(seconds)
        return await self._generate_once(fields)

    async def _generate_once(self, fields: Row) -> RequestOutput:
        request_id = next(self._request_ids)
        outputs = _rows.start_request(self._engine, fields, self._default_params, request_id)
        (output,) = [output async for output in outputs]
        return output

    async def _excuse(self, error: Exception, step: str) -> str:
        """Words a row's own failure. The engine's is no row's, so they are all done again."""
        if not isinstance(error, InvalidInputError):
            try:
                await self._engine.check_health()
            except UnavailableError as failure:
                make_way_for_restart(str(failure))
        if not self._should_continue:
            raise error
        return _describe(error, step)
