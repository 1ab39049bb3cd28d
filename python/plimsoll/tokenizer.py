"""The commonly used part of a transformers tokenizer."""

import importlib
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _prompts
from ._backend import Chat, Vocabulary
from ._keywords import warn
from ._template_inputs import warn_of_unread_inputs
from .errors import InvalidInputError

__all__ = ["Encoding", "Tokenizer"]


class Encoding(dict[str, Any]):
    """`input_ids` and `attention_mask`, as keys and as attributes."""

    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


def _as_tensor(rows: list[list[int]], kind: str) -> Any:
    if kind not in ("pt", "np"):
        raise InvalidInputError(f"return_tensors is {kind!r}, but it must be 'pt' or 'np'")
    if len({len(row) for row in rows}) > 1:
        raise InvalidInputError("texts of different lengths need padding=True to form a tensor")
    return importlib.import_module("torch" if kind == "pt" else "numpy").asarray(rows)


def _is_left(name: str, side: str) -> bool:
    if side not in ("left", "right"):
        raise InvalidInputError(f"{name} is {side!r}, but it must be 'left' or 'right'")
    return side == "left"


class Tokenizer:
    """From `LLM.get_tokenizer()`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        config = vocabulary.config()

        def token(name: str) -> str | None:
            entry = config.get(name)
            spelling: str | None = entry.get("content") if isinstance(entry, Mapping) else entry
            return spelling

        self.bos_token = token("bos_token")
        self.eos_token = token("eos_token")
        self.pad_token = token("pad_token")
        self.unk_token = token("unk_token")
        self.padding_side: str = config.get("padding_side", "right")
        self.truncation_side: str = config.get("truncation_side", "right")
        self.model_max_length = int(config.get("model_max_length") or 1e30)
        self.name_or_path: str = config.get("name_or_path", "")
        self.chat_template = self._own_template = config.get("chat_template")

    def __len__(self) -> int:
        return self._vocabulary.size()

    def _find(self, spelling: str | None) -> int | None:
        return None if spelling is None else self._vocabulary.find_token(spelling)

    @property
    def vocab_size(self) -> int:
        """Added tokens included."""
        return len(self)

    @property
    def bos_token_id(self) -> int | None:
        return self._find(self.bos_token)

    @property
    def eos_token_id(self) -> int | None:
        return self._find(self.eos_token)

    @property
    def unk_token_id(self) -> int | None:
        return self._find(self.unk_token)

    @property
    def pad_token_id(self) -> int | None:
        return self._find(self.pad_token)

    @pad_token_id.setter
    def pad_token_id(self, token_id: int | None) -> None:
        self.pad_token = None if token_id is None else self.convert_ids_to_tokens(token_id)

    @property
    def all_special_ids(self) -> list[int]:
        return self._vocabulary.special_token_ids()

    @property
    def all_special_tokens(self) -> list[str]:
        return list(self.convert_ids_to_tokens(self.all_special_ids))

    @property
    def special_tokens_map(self) -> dict[str, str]:
        names = ("bos_token", "eos_token", "unk_token", "pad_token")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def get_vocab(self) -> dict[str, int]:
        spellings = map(self._vocabulary.token_spelling, range(len(self)))
        return {spelling: at for at, spelling in enumerate(spellings) if spelling is not None}

    def __call__(
        self,
        text: str | Iterable[str],
        *,
        add_special_tokens: bool = True,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        return_tensors: str | None = None,
    ) -> Encoding:
        if truncation is None:  # as in transformers
            truncation = max_length is not None and not padding
        truncation = bool(truncation) and truncation != "do_not_truncate"
        if max_length is not None and not truncation and padding != "max_length":
            warn('max_length has no effect without truncation=True or padding="max_length"')
        texts = [text] if isinstance(text, str) else text
        rows = [self._encode(one, add_special_tokens, truncation, max_length) for one in texts]
        masks = [[1] * len(row) for row in rows]
        if padding and padding != "do_not_pad":
            longest = max(map(len, rows), default=0)
            self._pad(rows, masks, (max_length or longest) if padding == "max_length" else longest)
        encoding = Encoding(input_ids=rows, attention_mask=masks)
        for key, value in encoding.items():
            if return_tensors is not None:
                encoding[key] = _as_tensor(value, return_tensors)
            elif isinstance(text, str):
                encoding[key] = value[0]
        return encoding

    def _encode(
        self, text: str, add_special_tokens: bool, truncation: bool, max_length: int | None
    ) -> list[int]:
        if not isinstance(text, str):
            raise InvalidInputError(f"text must be a string, not {type(text).__name__}")
        token_ids = self._vocabulary.encode(text, bool(add_special_tokens))
        if not truncation:
            return token_ids
        length = max_length or self.model_max_length
        is_left = _is_left("truncation_side", self.truncation_side)
        return token_ids[-length:] if is_left else token_ids[:length]

    def _pad(self, rows: list[list[int]], masks: list[list[int]], length: int) -> None:
        if (pad := self.pad_token_id) is None:
            raise InvalidInputError(
                "there is no pad token; set pad_token, to eos_token for example"
            )
        for row, mask in zip(rows, masks, strict=True):
            missing = length - len(row)
            at = 0 if _is_left("padding_side", self.padding_side) else len(row)
            row[at:at], mask[at:at] = [pad] * missing, [0] * missing

    def encode(self, text: str, add_special_tokens: bool = True, **options: Any) -> Any:
        """A list of ids. `options` are those of calling the tokenizer."""
        return self(text, add_special_tokens=add_special_tokens, **options).input_ids

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return list(self.convert_ids_to_tokens(self.encode(text, add_special_tokens)))

    def decode(
        self,
        token_ids: int | Iterable[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> str:
        if clean_up_tokenization_spaces:
            raise InvalidInputError("clean_up_tokenization_spaces is not supported; leave it out")
        listed = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        checked = _prompts.token_list([listed] if isinstance(listed, int) else listed)
        return self._vocabulary.decode(checked, bool(skip_special_tokens))

    def batch_decode(
        self, sequences: Iterable[Any], skip_special_tokens: bool = False, **options: Any
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens, **options) for ids in sequences]

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        """One id or a list. An unknown token gives unk_token_id, which may be None."""
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        token_id = self._find(tokens)
        return self.unk_token_id if token_id is None else token_id

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        """One spelling or a list."""
        if isinstance(ids, numbers.Integral):
            return self.convert_ids_to_tokens([ids])[0]
        skipped = set(self.all_special_ids if skip_special_tokens else ())
        kept = [token_id for token_id in _prompts.token_list(ids) if token_id not in skipped]
        return [self._vocabulary.token_spelling(token_id) for token_id in kept]

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        return self.decode(self.convert_tokens_to_ids(tokens))

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        padding: bool | str = False,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        return_dict: bool = False,
        **variables: Any,
    ) -> Any:
        """Text, ids or an Encoding, for one conversation or for each of a list."""
        if chat_template is None and self.chat_template != self._own_template:
            chat_template = self.chat_template
        switches = bool(add_generation_prompt), bool(continue_final_message)
        settings = Chat((), *switches, tools, variables or None, chat_template)
        if tools or variables:
            template = self._own_template if chat_template is None else chat_template
            warn_of_unread_inputs(settings, template, Tokenizer.apply_chat_template)
        conversations = _prompts.each_conversation(conversation)
        texts = [
            self._vocabulary.encode_chat(_prompts.read_conversation(one, settings)).text
            for one in conversations
        ]
        text = texts if conversations is conversation else texts[0]
        if not tokenize:
            return text
        encoding = self(
            text,
            add_special_tokens=False,
            padding=padding,
            truncation=truncation,
            max_length=max_length,
            return_tensors=return_tensors,
        )
        return encoding if return_dict else encoding.input_ids
