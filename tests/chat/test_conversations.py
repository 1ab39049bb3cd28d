"""Whole chats, compared with `apply_chat_template`."""

import json
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer

TEMPLATES = {"model's own": None} | {
    path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("templates/*.jinja"))
}
TEXTS = [
    "",
    "  padded \n\n",
    "你好，世界。\u3000",
    "مرحبا بالعالم\u200f",
    "नमस्ते दुनिया",
    "Привет, Γειά σου, שלום, สวัสดี, 안녕",
    "👩‍👩‍👧 e\u0301 \u00a0",
    'it\'s "quoted" \\ \t\r\n\x00\x1f\x7f\u2028 </b> & {{ 1 }} {% if %}',
    "<think>\nhmm\n</think>\n\nso ",
]


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tools_about(text):
    properties = {text: {"type": "array", "items": {"enum": [1, 2.5, None, True]}}, "none": {}}
    parameters = {"type": "object", "properties": properties, "required": []}
    function = {"name": "look_up", "description": text, "parameters": parameters, "strict": True}
    return [{"type": "function", "function": function}] * 2


def chats_about(text):
    arguments = {text: text, "n": 1e-7, "flag": False, "nested": {"list": [text, None]}}
    use = {"id": "call_123456789", "function": {"name": "look_up", "arguments": arguments}}
    parts = [{"type": "image"}, {"type": "text", "text": text}, {"image_url": {"url": "x"}}]
    using_tools = [
        turn("system", text),
        turn("user", text),
        turn("assistant", "", tool_calls=[use, use], reasoning_content=text),
        turn("tool", text),
        turn("tool", text),
        turn("assistant", text),
    ]
    return [
        {"messages": [turn("user", text)], "add_generation_prompt": True},
        {"messages": [turn("user", text), turn("user", text)]},
        {"messages": [turn("user", parts)], "add_generation_prompt": True},
        {"messages": [turn("user", parts)], "continue_final_message": True},
        {"messages": [turn("user", "?"), turn("assistant", text)], "continue_final_message": True},
        {"messages": [turn("user", text), turn("assistant", None, tool_calls=[use])], "tools": []},
        {"messages": using_tools, "tools": tools_about(text), "add_generation_prompt": True},
    ]


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return AutoTokenizer.from_pretrained(real_model)


def request_for(template_name, chat):
    source = TEMPLATES[template_name]
    return chat if source is None else {"template": source, **chat}


@pytest.mark.parametrize("template_name", TEMPLATES)
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_matches_transformers(probe, real_model, tokenizer, template_name, text):
    rendered = 0
    for chat in chats_about(text):
        variables = {"enable_thinking": False}
        reply = probe(real_model, variables=variables, **request_for(template_name, chat))
        try:
            expected = tokenizer.apply_chat_template(
                chat.pop("messages"),
                chat_template=TEMPLATES[template_name],
                tokenize=False,
                **chat,
                **variables,
            )
        except (TemplateError, TypeError, ValueError):
            assert "error" in reply
        else:
            assert reply.get("text") == expected, reply.get("error")
            rendered += 1
    assert rendered >= 4


@pytest.mark.parametrize("template_name", TEMPLATES)
def test_typed_markers_stay_the_callers(probe, real_model, template_name):
    chat = chats_about("<think><|typed|></think><|typed|>")[-1]
    spans = probe(real_model, **request_for(template_name, chat))["spans"]
    assert any("<|typed|>" in text for text, _ in spans)
    assert all(from_caller for text, from_caller in spans if "typed" in text)
    assert not any(from_caller for text, from_caller in spans if "<|im_end|>" in text)
    assert all(text for text, _ in spans)
    assert all(spans[index][1] != spans[index + 1][1] for index in range(len(spans) - 1))


def count_values(value):
    children = value.values() if isinstance(value, dict) else value
    return 1 + (sum(map(count_values, children)) if isinstance(value, dict | list) else 0)


LONG = "word é\n" * 100_000
LARGE_CHATS = {
    "one long message": {"messages": [turn("user", f" {LONG} ")]},
    "long reasoning": {
        "messages": [turn("user", "?"), turn("assistant", f"<think>\n{LONG}\n</think>\nso\n")]
    },
    "long tool result": {"messages": [turn("user", "?"), turn("tool", LONG)]},
    "many messages": {"messages": [turn("user", "a"), turn("assistant", "b")] * 5000},
    "many tools": {"messages": [turn("user", "?")], "tools": tools_about("a") * 500},
}


@pytest.mark.parametrize("template_name", TEMPLATES)
@pytest.mark.parametrize("chat_name", LARGE_CHATS)
def test_the_documented_memory_is_enough(probe, real_model, template_name, chat_name):
    chat = LARGE_CHATS[chat_name]
    json_bytes = len(json.dumps(chat, ensure_ascii=False, separators=(",", ":")).encode())
    allowance = 8 * json_bytes + 512 * count_values(chat) + 256 * 1024
    request = request_for(template_name, chat)
    assert probe(real_model, max_memory_bytes=allowance, **request).get("error") is None
    assert "memory" in probe(real_model, max_memory_bytes=json_bytes // 2, **request)["error"]
