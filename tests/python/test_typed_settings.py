"""Sizes, paths and template files as people write them."""

import os

import pytest
from plimsoll import LLM, EngineArgs, SamplingParams
from plimsoll.errors import InvalidInputError

CHAT = [{"role": "user", "content": "Hi"}]
TEMPLATE = "Frage für dich:\n{{ messages[0].content }}\n"
ONE_TOKEN = SamplingParams(max_tokens=1)


@pytest.mark.parametrize(
    ("name", "value", "key", "expected"),
    [
        ("memory_limit", "16GB", "memory_limit", 16 * 10**9),
        ("memory_limit", "16g", "memory_limit", 16 * 2**30),
        ("host_memory_limit", "14.5 GiB", "host_memory_limit", 14.5 * 2**30),
        ("gpu_memory_utilization", "50%", "gpu_memory_utilization", 0.5),
        ("gpu_memory_utilization", "0.5", "gpu_memory_utilization", 0.5),
        ("cpu_offload_gb", "4", "cpu_offload_bytes", 4 * 2**30),
        ("cpu_offload_gb", "4GB", "cpu_offload_bytes", 4 * 10**9),
        ("mm_processor_cache_gb", "512MiB", "mm_processor_cache_bytes", 2**29),
    ],
)
def test_sizes(name, value, key, expected):
    assert EngineArgs("a/b", **{name: value})._settings()[key] == expected


def test_a_share_in_place_of_a_size_names_the_keyword_for_it():
    with pytest.raises(InvalidInputError, match=r"memory_limit: '50%' .* gpu_memory_utilization"):
        LLM("a/b", memory_limit="50%")


def test_paths_may_start_at_home_and_a_template_come_from_windows(
    llm, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "моя 模型").symlink_to(tiny_model)
    (tmp_path / "chat.jinja").write_text(TEMPLATE, encoding="utf-8-sig", newline="\r\n")
    with LLM("~/моя 模型", device="cpu", chat_template="~/chat.jinja") as other:
        assert other.chat(CHAT, ONE_TOKEN)[0].prompt == "Frage für dich:\nHi"
    assert llm.chat(CHAT, ONE_TOKEN, chat_template="\ufeff{{ 'A' }}")[0].prompt == "A"


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_template_in_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "chat.jinja").write_text(TEMPLATE, encoding=encoding)
    with pytest.raises(InvalidInputError, match=r"chat\.jinja .* save it as UTF-8"):
        LLM("a/b", chat_template=tmp_path / "chat.jinja")


def test_a_path_that_is_not_utf8_is_named():
    with pytest.raises(InvalidInputError, match="is not UTF-8"):
        LLM(os.fsdecode(b"/caf\xe9"))
