"""From a dataset's row to a request, and from its output to columns."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from .._images import is_image_part
from .._keywords import warn
from ..async_llm import AsyncLLM
from ..errors import InvalidInputError
from ..outputs import Logprob, RequestOutput
from ..sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

Row = dict[str, Any]

ERROR_COLUMN = "__inference_error__"
NOTICE_COLUMN = "__inference_notice__"

_TEXT_KEYS = ("messages", "prompt", "tokenized_prompt")
_CHAT_KEYS = ("tools", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")
_MEDIA_KEYS = ("multi_modal_data", "multi_modal_uuids")
_IMAGE_KEYS = ("image", "images")
_RAYS_SPELLINGS = {"multimodal_data": "multi_modal_data", "multimodal_uuids": "multi_modal_uuids"}
_MISSPELLINGS = {"mm_data": "multi_modal_data", "mm_uuids": "multi_modal_uuids"}
# What the engine reads, and what may be beyond Arrow's types.
REQUEST_KEYS = frozenset(
    (*_CHAT_KEYS, *_MEDIA_KEYS, *_IMAGE_KEYS, *_RAYS_SPELLINGS, *_MISSPELLINGS)
) | {"messages", "sampling_params", "mm_processor_kwargs"}


def _without_nulls(value: Any) -> Any:
    """Arrow gives each dict of a column the keys of all the others, with None for their values."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def request_fields(row: Row, added: Row) -> Row:
    """What counts of a stored row, and of the columns that `preprocess` has added to it."""
    fields = row | added
    if any(added.get(key) is not None for key in _TEXT_KEYS):
        fields |= {key: added.get(key) for key in _TEXT_KEYS}
    for key in REQUEST_KEYS & fields.keys():
        if key == "messages" or fields[key] is row.get(key):
            fields[key] = _without_nulls(fields[key])
    fields = {_RAYS_SPELLINGS.get(k, k): value for k, value in fields.items() if value is not None}
    for key in _MISSPELLINGS.keys() & fields.keys():
        raise InvalidInputError(f"{key!r} is not read; did you mean {_MISSPELLINGS[key]!r}?")
    return fields


def _sampling_params(given: Any, defaults: SamplingParams) -> SamplingParams:
    if isinstance(given, Mapping):
        values = dict(given)
        for name in values.keys() & {"structured_outputs", "guided_decoding"}:
            if isinstance(values[name], Mapping):
                values[name] = StructuredOutputsParams(**values[name])
        # Arrow's keys are strings, and its maps are lists of pairs.
        if values.get("logit_bias"):
            values["logit_bias"] = {int(k): bias for k, bias in dict(values["logit_bias"]).items()}
        params = SamplingParams(**values)
    elif isinstance(given, SamplingParams | None):
        params = (given or defaults).clone()
    else:
        raise InvalidInputError(f"sampling_params must be a dict, not {given!r:.80}")
    params.output_kind = RequestOutputKind.FINAL_ONLY
    return params


def _column_images(fields: Row) -> list[Any]:
    images: list[Any] = []
    for key in _IMAGE_KEYS:
        given = fields.get(key, [])
        images += given if isinstance(given, list | tuple) else [given]
    # Hugging Face's datasets store an image as its file's bytes and path.
    return [one.get("bytes", one) if isinstance(one, Mapping) else one for one in images]


def _with_images(messages: Any, images: list[Any]) -> Any:
    """Each part that is only {"type": "image"} takes the next image."""
    if not images or not isinstance(messages, list):
        return messages
    left, filled, has_own = list(images), [], False
    for message in messages:
        if isinstance(message, Mapping) and isinstance(message.get("content"), list):
            parts = list(message["content"])
            for index, part in enumerate(parts):
                if is_image_part(part) and part.keys() <= {"type", "index"} and left:
                    parts[index] = {"type": "image", "image": left.pop(0)}
                elif is_image_part(part):
                    has_own = True
            message = {**message, "content": parts}
        filled.append(message)
    if left and not has_own:
        warn(
            f"the model did not see {len(left)} of the row's {len(images)} images: give the "
            'messages a part {"type": "image"} for each'
        )
    return filled


def start_request(
    engine: AsyncLLM, fields: Row, defaults: SamplingParams, request_id: str
) -> AsyncGenerator[RequestOutput, None]:
    params = _sampling_params(fields.get("sampling_params"), defaults)
    images = _column_images(fields)

    def chosen(*keys: str) -> Row:
        return {key: fields[key] for key in keys if key in fields}

    if "messages" in fields:
        for key in chosen(*_MEDIA_KEYS):
            raise InvalidInputError(f"{key} goes with a prompt; messages hold images as parts")
        messages = _with_images(fields["messages"], images)
        options = chosen(*_CHAT_KEYS, "mm_processor_kwargs")
        return engine.chat(messages, params, request_id, **options)

    prompt = chosen("prompt", "cache_salt", "mm_processor_kwargs", *_MEDIA_KEYS)
    if "tokenized_prompt" in fields:
        prompt["prompt_token_ids"] = fields["tokenized_prompt"]
    elif "prompt" not in fields:
        raise InvalidInputError(
            "a row needs 'messages', 'prompt' or 'tokenized_prompt', but this one has values only "
            f"for {sorted(fields)}"
        )
    for key in chosen(*_CHAT_KEYS):
        warn(f"{key} has no effect: a prompt does not go through the chat template")
    if images:
        prompt.setdefault("multi_modal_data", {"image": images})
    return engine.generate(prompt, params, request_id)  # type: ignore[arg-type]


def _listed(position: dict[int, Logprob] | None) -> list[Row]:
    """Arrow has no dicts with numbers for keys."""
    return [
        {"token_id": id_, "logprob": it.logprob, "rank": it.rank, "decoded_token": it.decoded_token}
        for id_, it in (position or {}).items()
    ]


def result_columns(output: RequestOutput | None) -> Row:
    """Those of a failed row, without an output."""
    first = output.outputs[0] if output else None
    columns: Row = {
        "generated_text": first.text if first else "",
        "generated_tokens": first.token_ids if first else [],
        "num_generated_tokens": len(first.token_ids) if first else 0,
        "num_input_tokens": len(output.prompt_token_ids) if output else 0,
        "prompt_token_ids": output.prompt_token_ids if output else [],
        "finish_reason": first.finish_reason if first else "error",
    }
    if output and len(output.outputs) > 1:
        columns["generated_texts"] = [choice.text for choice in output.outputs]
    if first and first.logprobs is not None:
        columns["logprobs"] = list(map(_listed, first.logprobs))
    if output and output.prompt_logprobs is not None:
        columns["prompt_logprobs"] = list(map(_listed, output.prompt_logprobs))
    return columns
