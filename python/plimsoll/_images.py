"""The images that callers give, in a prompt's dict or in a message's parts."""

import functools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _pixels
from ._backend import Backend, Image, Request
from ._calls import RETRY_SECONDS
from ._keywords import describe_unknown, warn
from .errors import DoesNotFitError, InvalidInputError, UnsupportedError

PART_TYPES = ("image_url", "image_pil", "image", "input_image")
_SOURCE_KEYS = ("image_url", "image_pil", "image", "url")
_PIXEL_LIMITS = ("min_pixels", "max_pixels")
_PART_KEYS = (*_SOURCE_KEYS, *_PIXEL_LIMITS, "type", "uuid", "detail")
_MOST_DOUBLINGS = 5


def _options_json(*layers: Any) -> str:
    """Later ones win."""
    options: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise InvalidInputError(f"mm_processor_kwargs must be a dict, not {layer!r:.80}")
        options |= layer or {}
    try:
        return json.dumps(options, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"mm_processor_kwargs may hold only JSON values: {error}") from None


def _checked(source: Any, uuid: Any, options_json: str) -> Image:
    if not isinstance(uuid, str | None):
        raise InvalidInputError(f"an image's id must be a string, not {uuid!r:.80}")
    is_file = isinstance(source, bytes | bytearray | memoryview | str | os.PathLike | None)
    if not (is_file or _pixels.is_pil_image(source) or _pixels.is_array(source)):
        raise InvalidInputError(
            f"an image is a PIL image, an array, a file's bytes or a URL, not {source!r:.80}"
        )
    return Image(source, uuid or "", options_json)


def _listed(name: str, by_kind: Any) -> list[Any]:
    if by_kind is None:
        return []
    if not isinstance(by_kind, Mapping):
        raise InvalidInputError(f'{name} is a dict such as {{"image": ...}}, not {by_kind!r:.80}')
    for kind, value in by_kind.items():
        if kind in ("video", "audio"):
            if value is not None and not (isinstance(value, list | tuple) and not value):
                raise UnsupportedError(f"{name} has {kind}, but only text and images are read")
        elif kind != "image":
            raise InvalidInputError(describe_unknown(f"a key of {name}", kind, ["image"]))
    given: Any = by_kind.get("image")
    is_batch = _pixels.is_array(given) and len(given.shape) == 4
    if isinstance(given, list | tuple) or is_batch:
        return list(given)
    return [] if given is None else [given]


def read_prompt_images(prompt: Mapping[str, Any], usual_options: Any) -> tuple[Image, ...]:
    sources = _listed("multi_modal_data", prompt.get("multi_modal_data"))
    uuids = _listed("multi_modal_uuids", prompt.get("multi_modal_uuids"))
    if sources and uuids and len(sources) != len(uuids):
        raise InvalidInputError(
            f"multi_modal_data has {len(sources)} images, but multi_modal_uuids has {len(uuids)} "
            "ids; give None for an image that has no id, or for an id that has no image"
        )
    options_json = _options_json(usual_options, prompt.get("mm_processor_kwargs"))
    pairs = zip(sources or [None] * len(uuids), uuids or [None] * len(sources), strict=True)
    return tuple(_checked(source, uuid, options_json) for source, uuid in pairs)


def is_image_part(part: Any) -> bool:
    if not isinstance(part, Mapping):
        return False
    return part["type"] in PART_TYPES if "type" in part else not part.keys().isdisjoint(PART_TYPES)


def read_image_part(part: Mapping[str, Any], usual_options: Any) -> Image:
    fields = dict(part)
    if isinstance(inner := fields.get("image_url"), Mapping):
        fields |= {"image_url": None, **inner}
    for key in fields:
        if key not in _PART_KEYS:
            raise InvalidInputError(describe_unknown("a key of an image part", key, _PART_KEYS))
    if fields.get("detail") == "low":
        warn("an image's 'detail' has no effect: set max_pixels")
    sources = [fields[key] for key in _SOURCE_KEYS if fields.get(key) is not None]
    if len(sources) > 1:
        raise InvalidInputError("an image part has several images; give each a part of its own")
    limits = {key: fields[key] for key in _PIXEL_LIMITS if key in fields}
    source = sources[0] if sources else None
    return _checked(source, fields.get("uuid"), _options_json(usual_options, limits))


def _file_or_url(source: Any, should_compress: bool) -> bytes | str:
    if isinstance(source, str):
        return source
    if isinstance(source, os.PathLike):
        try:
            return Path(source).read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    if _pixels.is_pil_image(source):
        return _pixels.file_of_pil_image(source, should_compress)
    return (
        _pixels.file_of_array(source, should_compress)
        if _pixels.is_array(source)
        else bytes(source)
    )


def _least_bytes(source: Any) -> int:
    """What its file takes at least, so that nothing is encoded or read while there is no room."""
    if isinstance(source, os.PathLike):
        return os.path.getsize(source) if os.path.isfile(source) else 0
    if _pixels.is_pil_image(source):
        return int(source.width * source.height * (2 if source.mode.startswith("I") else 3))
    return int(math.prod(source.shape)) if _pixels.is_array(source) else 0


def with_open_images(backend: Backend, request: Request) -> Request:
    """With sources in the backend's own form. This is where the time and the memory are spent.

    Drop the result if the request is refused. Callers that kept their files while they waited could
    fill the memory that each of them waits for.
    """
    opened = []
    held_bytes = 0
    for number, image in enumerate(request.images, start=1):
        if image.source is None or image.is_open:
            opened.append(image)
            continue
        read = functools.partial(_file_or_url, image.source, backend.is_remote())
        try:
            source = backend.open_image(read, _least_bytes(image.source), held_bytes)
        except (InvalidInputError, DoesNotFitError) as error:
            error.args = (f"image {number}: {error}",)
            raise
        held_bytes += len(source)
        opened.append(image._replace(source=source, is_open=True))
    return request._replace(images=tuple(opened))


def retry_seconds(request: Request, refusals: int) -> float:
    """Each attempt reads the images again, perhaps from someone else's server."""
    return RETRY_SECONDS * (1 << min(refusals, _MOST_DOUBLINGS) if request.images else 1)
