"""Tool calls in each format, through the whole server, with a model that recites them."""

import enum
import json

import openai
import pydantic
import pytest

from tests.server.clients import (
    MODEL,
    NOTICE,
    QUESTION,
    TEMPLATES,
    chat,
    chat_headers,
    refusal,
    rendered,
    serve_with_client,
    tool,
)

WEATHER = tool("weather", city={"type": "string"}, days={"type": "integer"})
CLOCK = tool("clock", zone={"type": "string"})
TOOLS = [WEATHER, CLOCK]
CALLS = [
    ("weather", {"city": 'Zü"rich 🦒', "days": 3}),
    ("clock", {"zone": "12"}),
    ("weather", {"city": "Oslo", "days": 10}),
]
WRONG_CALL = ("weather", {"city": "Atlantis", "days": 77})
THOUGHT = "The user wants a forecast."
STRICT = tool("weather", strict=True, city={"enum": ["Lima", "Rome"]}, days={"enum": [1, 2]})
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def as_json(name, arguments, key):
    return json.dumps({"name": name, key: arguments}, ensure_ascii=False)


def hermes(name, arguments):
    return f"<tool_call>\n{as_json(name, arguments, 'arguments')}\n</tool_call>"


def llama3_json(name, arguments):
    return as_json(name, arguments, "parameters")


def qwen_xml(name, arguments):
    inside = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


def glm(name, arguments):
    inside = "".join(
        f"<arg_key>{k}</arg_key>\n<arg_value>{v}</arg_value>\n" for k, v in arguments.items()
    )
    return f"<tool_call>{name}\n{inside}</tool_call>"


# How calls are spelled and separated, what precedes them, and the parser's name.
FORMATS = {
    "hermes": (hermes, "\n", f"<think>\n{THOUGHT}\n</think>\n\n", "hermes"),
    "qwen_xml": (qwen_xml, "\n", f"{THOUGHT}\n</think>\n\n", "qwen3_coder"),
    "llama3_json": (llama3_json, "; ", "", "llama3_json"),
    "glm": (glm, "\n", f"<think>{THOUGHT}</think>\n", "glm45"),
}


@pytest.fixture(scope="module", params=FORMATS)
def server(request, bin_dir, make_reciter):
    spell, separator, opening, parser = FORMATS[request.param]
    calls = separator.join(spell(*call) for call in CALLS)
    scripts = {
        "calls": opening + calls,
        "wrong": spell(*WRONG_CALL),
        "prose": "No tool is needed for that.",
        "json": '{"answer": "Paris"}',
    }
    template = TEMPLATES / f"{request.param}.jinja"
    whole_marks = ["<think>"] if "<think>" in opening else []
    reciter = make_reciter(scripts, template=template, special=whole_marks)
    with serve_with_client(bin_dir, reciter.folder, "--max-model-len", 4096) as running:
        running.reciter, running.parser, running.calls_text = reciter, parser, calls
        running.thought = THOUGHT if opening else None
        yield running


def say(server, name, **fields):
    plain = {} if name == "calls" else {"extra": NO_THINKING}
    return server.reciter.say(server.client, name, **{"tools": TOOLS} | plain | fields)


def calls_of(message):
    calls = message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_the_parser_is_chosen_from_the_template(server):
    assert f"Tool call parser: {server.parser}." in server.log


def test_parallel_calls_after_reasoning(server):
    choices = say(server, "calls", n=2).choices
    for choice in choices:
        assert calls_of(choice.message) == CALLS
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert choice.message.reasoning == server.thought
    choices += say(server, "calls").choices
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 9


def test_streamed_calls_name_themselves_once(server):
    choices = [chunk.choices[0] for chunk in say(server, "calls", stream=True)]
    assert [c.finish_reason for c in choices] == [None] * (len(choices) - 1) + ["tool_calls"]
    assert not any(choice.delta.content for choice in choices)
    assert all(len(choice.delta.tool_calls or []) <= 1 for choice in choices)
    deltas = [call for choice in choices for call in choice.delta.tool_calls or []]
    assert [delta.index for delta in deltas] == sorted(delta.index for delta in deltas)
    for index, (name, arguments) in enumerate(CALLS):
        first, *rest = own = [delta for delta in deltas if delta.index == index]
        assert (first.id[:5], first.type, first.function.name) == ("call_", "function", name)
        assert not any(delta.id or delta.type or delta.function.name for delta in rest)
        assert json.loads("".join(delta.function.arguments for delta in own)) == arguments


def test_the_stream_helper_gathers_the_calls(server):
    fields = {"model": MODEL, "messages": QUESTION, "tools": TOOLS, "temperature": 0}
    with server.client.chat.completions.stream(**fields, **server.reciter.cue("calls")) as stream:
        done = [e.name for e in stream if e.type == "tool_calls.function.arguments.done"]
        message = stream.get_final_completion().choices[0].message
    assert (done, calls_of(message)) == ([name for name, _ in CALLS], CALLS)


def test_the_model_may_choose_not_to_call(server):
    (choice,) = say(server, "prose").choices
    assert (choice.message.content, choice.finish_reason) == ("No tool is needed for that.", "stop")
    assert choice.message.tool_calls is None


def test_with_choice_none_a_call_stays_text(server):
    (choice,) = say(server, "calls", tool_choice="none").choices
    assert (choice.message.content, choice.finish_reason) == (server.calls_text, "stop")
    assert "Does clock." in rendered(server, tools=TOOLS, tool_choice="none")


def test_without_parallel_calls_only_the_first_is_returned(server):
    (choice,) = say(server, "calls", parallel_tool_calls=False).choices
    assert calls_of(choice.message) == CALLS[:1]


def test_a_call_that_is_cut_short_ends_for_length(server):
    (choice,) = say(server, "calls", max_tokens=server.reciter.length("calls") - 3).choices
    assert (choice.finish_reason, calls_of(choice.message)[:2]) == ("length", CALLS[:2])


def test_the_older_functions_get_a_function_call(server):
    fields = {"tools": openai.omit, "functions": [each["function"] for each in TOOLS]}
    (choice,) = say(server, "calls", **fields).choices
    call = choice.message.function_call
    assert (call.name, json.loads(call.arguments)) == CALLS[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    deltas = [c.choices[0].delta.function_call for c in say(server, "calls", stream=True, **fields)]
    assert "".join(delta.arguments for delta in deltas if delta) == call.arguments

    turn = {"role": "assistant", "content": None, "function_call": call.model_dump()}
    text = rendered(server, [*QUESTION, turn, {"role": "function", "name": "f", "content": "fog"}])
    assert "rich 🦒" in text.partition("fog")[0] != text


def test_a_reply_sent_back_is_rendered_as_the_model_wrote_it(server):
    message = say(server, "calls").choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": "Sunny."}]}
        for call in message.tool_calls
    ]
    messages = [*QUESTION, message.model_dump(), *results]
    text = rendered(server, messages, tools=TOOLS)
    assert server.calls_text in text
    assert text.count("Sunny.") == 3
    bare = {key: messages[1][key] for key in ("role", "tool_calls", "reasoning")}
    for turn in (bare, bare | {"content": None}):
        assert rendered(server, [*QUESTION, turn, *results], tools=TOOLS) == text
    headers = chat_headers(server.client, {"messages": messages, "tools": TOOLS})
    assert not [name for name in headers if name.lower().startswith("x-plimsoll")]


def assert_obeys_strict(message):
    ((name, arguments),) = calls_of(message)
    assert (name, list(arguments)) == ("weather", ["city", "days"])
    assert arguments["city"] in ("Lima", "Rome")
    assert arguments["days"] in (1, 2)


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "function", "function": {"name": "weather"}},
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [STRICT]}},
    ],
    ids=["required", "named", "allowed"],
)
def test_a_call_is_forced_on_a_model_that_wants_to_talk(server, choice):
    tools = [STRICT] if choice == "required" else [tool("abacus"), STRICT]
    fields = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
    (forced,) = say(server, "prose", **fields).choices
    assert_obeys_strict(forced.message)
    assert (forced.finish_reason, forced.message.content) == ("tool_calls", None)


def test_a_forced_call_may_follow_reasoning_and_come_with_others(server):
    (choice,) = say(server, "calls", tool_choice="required").choices
    assert (choice.message.reasoning, calls_of(choice.message)) == (server.thought, CALLS)


def test_a_strict_tool_is_called_only_as_its_schema_allows(server):
    assert calls_of(say(server, "wrong").choices[0].message) == [WRONG_CALL]
    fields = {"tools": [STRICT], "parallel_tool_calls": False}
    assert_obeys_strict(say(server, "wrong", **fields).choices[0].message)
    assert say(server, "prose", **fields).choices[0].message.content.startswith("No tool")


def test_the_parse_helper_builds_a_calls_arguments(server):
    class City(enum.StrEnum):
        LIMA = "Lima"

    class Visit(pydantic.BaseModel):
        city: City

    reply = server.client.chat.completions.parse(
        model=MODEL,
        messages=QUESTION,
        tools=[openai.pydantic_function_tool(Visit)],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
        extra_body=NO_THINKING,
        **server.reciter.cue("prose"),
    )
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments == Visit(city="Lima")


def test_with_tools_and_a_format_the_model_calls_or_obeys_the_format(server):
    schema = tool("", answer={"const": "Paris"})["function"]["parameters"]
    fields = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    assert calls_of(say(server, "calls", **fields).choices[0].message) == CALLS
    (choice,) = say(server, "json", **fields).choices
    assert (choice.message.content, choice.finish_reason) == ('{"answer": "Paris"}', "stop")
    message = say(server, "prose", max_tokens=8, **fields).choices[0].message
    assert "No tool" not in (message.content or "")


def test_a_format_that_a_forced_call_leaves_unused_is_reported(server):
    fields = {"tools": TOOLS, "guided_choice": ["a"]}
    assert NOTICE not in chat_headers(server.client, fields)
    forced = chat_headers(server.client, fields | {"tool_choice": "required"})
    assert "the format has no effect" in forced[NOTICE]


def test_marks_that_are_special_tokens_still_reach_the_parser(bin_dir, make_reciter):
    special = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|hidden|>"]
    script = f"<think>{THOUGHT}</think>Let me <|hidden|>look.{hermes(*CALLS[0])}"
    reciter = make_reciter({"a": script}, template=TEMPLATES / "hermes.jinja", special=special)
    with serve_with_client(bin_dir, reciter.folder, "--max-model-len", 2048) as server:
        message = reciter.say(server.client, "a", tools=TOOLS).choices[0].message
    assert (message.reasoning, message.content) == (THOUGHT, "Let me look.")
    assert calls_of(message) == CALLS[:1]


def test_a_template_without_tools_gets_them_in_its_messages(real_server):
    client = real_server.client
    assert "no place for tools" in real_server.log
    assert "no place for tools" in chat_headers(client, {"tools": TOOLS})[NOTICE]
    assert NOTICE not in chat_headers(client, {"tools": TOOLS, "tool_choice": "none"})

    fields = {"tools": [STRICT], "tool_choice": "required", "parallel_tool_calls": False}
    message = chat(client, max_tokens=60, **fields).choices[0].message
    assert_obeys_strict(message)
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Sunny."}
    system = {"role": "system", "content": "Be brief."}
    text = rendered(real_server, [system, *QUESTION, message.model_dump(), result], tools=[STRICT])
    parts = ["system\nBe brief.\n\n", "Does weather.", "France?", '"arguments": {"city":', "Sunny."]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"tool_choice": "required"}, "tool_choice", "no tool to call"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "must be one of"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice.function.name",
            "not in 'tools'",
        ),
        ({"tools": [CLOCK, CLOCK]}, "tools[1].function.name", "an earlier one"),
        ({"tools": [{"type": "custom", "custom": {"name": "x"}}]}, "tools[0].type", "'custom'"),
        ({"tools": [CLOCK["function"]]}, "tools[0].function", "is required"),
        ({"tools": [tool("a\n<b>")]}, "tools", "name"),
        (
            {"tools": [{"type": "function", "function": {"name": "a", "paramters": {}}}]},
            "tools[0].function.paramters",
            "did you mean 'parameters'",
        ),
        ({"tools": TOOLS, "functions": [CLOCK["function"]]}, "functions", "cannot be used"),
    ],
)
def test_bad_tools_are_refused_by_name(real_server, fields, field, words):
    error = refusal(real_server.client, fields)
    assert error.param == field
    assert words in error.body["message"]
