"""What becomes of each field of a request, and the flags that change that."""

import json

import pytest

from tests.harness.checkpoints import rewrite_json, with_added_bos
from tests.harness.load import NEVER_SAID
from tests.server.clients import (
    IGNORED,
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
from tests.server.wire import ask, error_of

# Fields that OpenAI's client, proxies and front ends send to any server.
HARMLESS = {
    "user": "u",
    "metadata": {"a": "b"},
    "store": False,
    "service_tier": "auto",
    "safety_identifier": "s",
    "prompt_cache_key": "k",
    "prediction": {"type": "content", "content": "a"},
    "modalities": ["text"],
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "n": 1,
    "best_of": 1,
    "spaces_between_special_tokens": True,
    "anything": None,
}
FOREIGN = """
    top_a top_n top_n_sigma typical_p tfs_z repeat_penalty repeat_last_n rep_pen max_new_tokens
    n_predict num_predict min_length min_keep mirostat_mode dry_multiplier stop_sequences
    stopping_strings ban_eos_token add_bos_token do_sample random_seed safe_prompt models mode
    route provider transforms usage reasoning reasoning_format thinking think enable_thinking
    thinking_budget verbosity options keep_alive cache_prompt id_slot stream_usage max_retries
    timeout extra_body extra_headers user_id session_id chat_id id tool_ids tags speed
    max_input_tokens max_output_tokens truncation_length input instructions system template
"""


def user(content, **members):
    return {"messages": [{"role": "user", "content": content} | members]}


def calling(arguments):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [*QUESTION, {"role": "assistant", "tool_calls": [call]}]}


@pytest.fixture(scope="module")
def client(real_server):
    return real_server.client


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"temprature": 0}, "temprature", "did you mean 'temperature'"),
        ({"maxTokens": 1}, "maxTokens", "did you mean 'max_tokens'"),
        ({"guided_jsn": {}}, "guided_jsn", "did you mean 'guided_json'"),
        ({"tool": []}, "tool", "did you mean 'tools'"),
        ({"mm_data": {"image": "a"}}, "mm_data", "not supported"),
        ({"grammar": "root ::= a"}, "grammar", "'structured_outputs'"),
        ({"messages": None, "message": []}, "messages", "did you mean it by 'message'"),
        (
            {"stream": True, "stream_options": {"include_usages": True}},
            "stream_options.include_usages",
            "did you mean 'include_usage'",
        ),
        ({"structured_outputs": {"schema": {}}}, "structured_outputs.schema", "constraints are"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs.regexp", "mean 'regex'"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice", "not be empty"),
        ({"response_format": {"type": "json"}}, "response_format.type", "'json_object'"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}},
            "response_format.json_schema.schema",
            "is required",
        ),
        (
            {"response_format": {"type": "json_object"}, "guided_regex": "a"},
            "guided_regex",
            "cannot be used with 'response_format'",
        ),
        (user("a", role="asistant"), "messages[0].role", "did you mean 'assistant'"),
        (user("a", tool_call=[]), "messages[0].tool_call", "did you mean 'tool_calls'"),
        (user("a", images=["b"]), "messages[0].images", "not supported"),
        (user([{"type": "text", "txet": "a"}]), "messages[0].content[0].text", "'txet'"),
        (calling("{"), "messages[1].tool_calls[0].function.arguments", "not valid JSON"),
        (calling("[]"), "messages[1].tool_calls[0].function.arguments", "an object"),
        ({"documents": [{"text": "a"}]}, "documents", "no place in the chat template"),
        ({"chat_template": "a"}, "chat_template", "--trust-request-chat-template"),
        ({"reasoning_effort": "lots"}, "reasoning_effort", "must be one of"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "at least 1"),
        ({"allowed_token_ids": []}, "allowed_token_ids", "not be empty"),
    ],
)
def test_a_slip_is_refused_by_name(client, fields, field, words):
    error = refusal(client, fields)
    assert error.param == field
    assert words in error.body["message"]


def test_what_clients_really_send_is_not_taken_for_a_slip(real_server, client):
    assert IGNORED not in chat_headers(client, HARMLESS)
    for name in FOREIGN.split():
        assert chat_headers(client, {name: 1, "truncate_prompt_tokens": 1})[IGNORED] == name
    part = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
    assert IGNORED not in chat_headers(client, user([part], name="n", cache_control={}))


def test_unknown_fields_are_named_in_a_header_and_once_in_the_log(bin_dir, tiny_checkpoint):
    with serve_with_client(bin_dir, tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)) as server:
        messages = user("a", colour=1)["messages"] * 2
        fields = {"messages": messages, "chat_template_kwargs": {"mood": 1}, "flavour": 1}
        for _ in range(2):
            listed = chat_headers(server.client, fields)[IGNORED]
            assert listed == "messages[].colour, chat_template_kwargs.mood, flavour"
        assert server.log.count("'flavour'") == 1
        for index in range(100):
            assert ask(server, "/tokenize", {"prompt": "a", f"field{index}": 1}).getheader(IGNORED)
        assert server.log.count(IGNORED) == 64


def test_every_role_takes_a_string_or_parts(real_server):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    known_as = {"developer": "system", "function": "tool"}
    for role in ("system", "developer", "user", "assistant", "tool", "function", "narrator"):
        text = rendered(real_server, [{"role": role, "content": parts}])
        assert text == rendered(real_server, [{"role": role, "content": "a\nb"}])
        assert f"<|im_start|>{known_as.get(role, role)}\na\nb<|im_end|>" in text


def test_a_prompt_is_truncated_only_on_request(real_server):
    def kept(**fields):
        body = {"prompt": [*range(100, 700)], "max_tokens": 2, "return_token_ids": True} | fields
        return real_server.request("/v1/completions", body)["choices"][0]["prompt_token_ids"]

    response = ask(real_server, "/v1/completions", {"prompt": [*range(600)], "max_tokens": 2})
    assert "512 tokens, but the request needs 602" in error_of(response, 400)["message"]
    assert response.getheader("X-Plimsoll-Error-Kind") == "does_not_fit"
    assert kept(truncate_prompt_tokens=3) == [697, 698, 699]
    assert kept(truncate_prompt_tokens=3, truncation_side="right") == [100, 101, 102]
    assert kept(truncate_prompt_tokens=-1) == [*range(190, 700)]
    body = {"prompt": "a " * 30_000 + "z", "truncate_prompt_tokens": 2, "echo": True}
    assert (
        real_server.request("/v1/completions", body | {"max_tokens": 0})["choices"][0]["text"]
        == " a z"
    )


def test_a_request_may_name_itself(client):
    assert chat(client, extra={"request_id": 'a"b'}, max_tokens=1).id == 'chatcmpl-a"b'
    stream = chat(client, stream=True, max_tokens=1, extra_headers={"X-Request-Id": "c"})
    assert {chunk.id for chunk in stream} == {"chatcmpl-c"}


def test_a_reply_that_could_never_be_held_is_refused_with_the_numbers(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    with serve_with_client(bin_dir, model, "--memory-limit", "256MiB") as server:
        huge = {"n": 4000, "max_tokens": 8000, "logprobs": True, "top_logprobs": 20}
        error = refusal(server.client, huge)
        assert "4000 x 8000 tokens of reply would take" in error.body["message"]
        assert error.response.headers["X-Plimsoll-Error-Kind"] == "does_not_fit"


def test_more_samples_than_the_cache_holds_are_all_returned(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct")
    with serve_with_client(
        bin_dir, model, "--max-model-len", 128, "--kv-cache-memory-bytes", "16MiB"
    ) as server:
        body = {"prompt": [[token] * 20 for token in range(10)], "n": 20, "max_tokens": 60}
        reply = server.request("/v1/completions", body | {"ignore_eos": True, "stop": NEVER_SAID})
        assert [choice["index"] for choice in reply["choices"]] == [*range(200)]
        assert reply["usage"]["completion_tokens"] == 200 * 60
        assert server.memory()["engine"]["preemptions"] > 0


@pytest.fixture(scope="module")
def llama_like(bin_dir, tiny_checkpoint, tmp_path_factory):
    """Its tokenizer adds a BOS, its template writes one, and it has two end tokens."""
    base = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    folder = with_added_bos(base, tmp_path_factory.mktemp("llama") / "model")
    bos = json.loads((base / "config.json").read_text())["bos_token_id"]
    rewrite_json(folder / "generation_config.json", eos_token_id=[300, 301], top_k=1, temperature=2)
    template = (
        "{{ bos_token }}{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    )
    with serve_with_client(bin_dir, folder, "--chat-template", template) as server:
        server.bos = bos
        yield server


def test_a_chat_has_one_bos_and_a_doubled_one_is_reported(llama_like):
    def count_and_notice(path, body):
        response = ask(llama_like, path, body | {"max_tokens": 1, "return_token_ids": True})
        reply = json.loads(response.data)
        tokens = reply.get("prompt_token_ids") or reply["choices"][0]["prompt_token_ids"]
        return tokens.count(llama_like.bos), "two BOS" in response.getheader(NOTICE, "")

    prompt = {"prompt": rendered(llama_like)}
    assert count_and_notice("/v1/chat/completions", {"messages": QUESTION}) == (1, False)
    assert count_and_notice("/v1/completions", prompt | {"add_special_tokens": False}) == (1, False)
    assert count_and_notice("/v1/completions", prompt) == (2, True)
    assert count_and_notice("/v1/completions", prompt) == (2, True)
    assert llama_like.log.count("two BOS") == 1


@pytest.mark.parametrize("token", [300, 301])
def test_every_declared_end_token_ends_a_reply(llama_like, token):
    bias = {"logit_bias": {token: 1000}}  # which is held to 100
    assert chat(llama_like.client, **bias).usage.completion_tokens == 1
    assert chat(llama_like.client, extra={"ignore_eos": True}, **bias).usage.completion_tokens == 4


def test_unset_sampling_fields_come_from_the_model(llama_like):
    def texts(**fields):
        body = {"prompt": "a", "n": 4, "max_tokens": 8} | fields
        return {choice["text"] for choice in llama_like.request("/v1/completions", body)["choices"]}

    assert texts() == texts(temperature=0)
    assert len(texts(top_k=-1)) > 1
    assert texts(top_k=-1, seed=-1) != texts(top_k=-1, seed=-1)


def test_nothing_is_lost_in_a_template_that_skips_roles(llama_like):
    assert refusal(llama_like.client, user("a", role="narrator")).param == "messages[0].role"
    results = [{"role": "tool", "content": text} for text in ("Rain.", "Fog.")]
    assert rendered(llama_like, [*results, *QUESTION]).endswith(
        "<tool_response>\nRain.\n</tool_response>\n<tool_response>\nFog.\n</tool_response>"
        + QUESTION[0]["content"]
    )


@pytest.fixture(scope="module")
def flagged(bin_dir, make_reciter):
    script = 'Hmm, well.</think>{"name": "f", "parameters": {}}'
    reciter = make_reciter({"a": script}, template=TEMPLATES / "hermes.jinja")
    flags = """
        --max-model-len 1024 --strict --max-logprobs 2 --response-role bot
        --tool-call-parser llama3_json --reasoning-parser deepseek_r1 --trust-request-chat-template
        --return-tokens-as-token-ids --enable-force-include-usage
        --exclude-tools-when-tool-choice-none
    """
    with serve_with_client(bin_dir, reciter.folder, *flags.split()) as server:
        server.reciter = reciter
        yield server


def test_strict_refuses_what_would_be_ignored(flagged):
    assert IGNORED not in chat_headers(flagged.client, HARMLESS)
    assert refusal(flagged.client, {"top_a": 1}).param == "top_a"
    error = refusal(flagged.client, user("a", colour=1))
    assert (error.param, "--strict" in error.body["message"]) == ("messages[0].colour", True)


def test_flags_name_the_parsers_and_shape_the_reply(flagged):
    (choice,) = flagged.reciter.say(flagged.client, "a", tools=[tool("f")], logprobs=True).choices
    message = choice.message
    assert (message.role, message.reasoning) == ("bot", "Hmm, well.")
    assert message.tool_calls[0].function.name == "f"
    assert choice.logprobs.content[0].token.startswith("token_id:")
    assert all(chunk.usage for chunk in chat(flagged.client, stream=True))
    assert refusal(flagged.client, {"logprobs": True, "top_logprobs": 3}).param == "top_logprobs"
    assert rendered(flagged, tools=[tool("f")], tool_choice="none") == rendered(flagged)


def test_a_request_may_bring_its_template(flagged):
    template = (
        "{{ eos_token }}{{ documents[0].text }} {{ reasoning_effort }} {{ mood_word }} "
        "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.weight }};{% endfor %}"
        "{# developer #}"
    )
    messages = [
        {"role": "developer", "content": "", "weight": 2},
        {"role": "assistant", "reasoning": "new"},
        {"role": "assistant", "reasoning_content": "old"},
    ]
    fields = {"chat_template": template, "documents": [{"text": "d"}], "reasoning_effort": "low"}
    text = rendered(flagged, messages, chat_template_kwargs={"mood_word": "calm"}, **fields)
    assert text == "<|im_end|>d low calm developer:2;assistant:new;assistant:old;"
    assert chat(flagged.client, extra=fields).model == MODEL

    error = refusal(flagged.client, fields | {"chat_template_kwargs": {"mood_wrod": 1}})
    assert "did you mean 'mood_word'" in error.body["message"]
    assert refusal(flagged.client, {"chat_template": "{% if %}"}).param == "chat_template"
    assert refusal(flagged.client, fields | {"tools": [tool("f")]}).param == "tools"
