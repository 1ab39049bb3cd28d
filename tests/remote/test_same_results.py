"""LLM.connect() against a local LLM, on random weights. On the CPU they agree to the bit."""

import json
import os
import pickle
import shutil
from dataclasses import replace

import pytest
from plimsoll import LLM, SamplingParams
from plimsoll.errors import DoesNotFitError, InvalidInputError, UnsupportedError
from plimsoll.sampling_params import StructuredOutputsParams

from tests.harness.server import serve

PROMPTS = ["The load line", "naïve 船 🚢", {"prompt_token_ids": [5, 900, 17]}, "x " * 200]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi <|im_end|>"}]


@pytest.fixture(scope="module")
def local(model):
    with LLM(model, device="cpu") as llm:
        yield llm


def comparable(outputs):
    return [replace(output, request_id="", num_cached_tokens=0) for output in outputs]


def same(local, remote, call):
    expected = call(local)
    assert comparable(call(remote)) == comparable(expected)
    return expected


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"seed": 1, "n": 2, "structured_outputs": StructuredOutputsParams(json_object=True)},
        {"seed": 1, "structured_outputs": StructuredOutputsParams(choice=[" a", " bc"])},
        {"seed": 1, "allowed_token_ids": [16, 17, 18], "bad_words": ["1"]},
        {"seed": 1, "n": 3, "top_p": 0.9, "min_p": 0.02},
        {"seed": 2**64 - 1, "top_k": 12, "logprobs": 3, "prompt_logprobs": 2},
        {"seed": -7, "top_k": 4, "logprobs": 0, "prompt_logprobs": 0, "n": 2},
        {"temperature": 0, "logprobs": 20, "detokenize": False},
        {"seed": 3, "presence_penalty": 1.5, "frequency_penalty": -2, "repetition_penalty": 1.3},
        {"temperature": 0, "logit_bias": {40: 100}, "stop_token_ids": [40], "min_tokens": 5},
    ],
)
def test_generate(local, remote, fields):
    same(local, remote, lambda llm: llm.generate(PROMPTS, SamplingParams(**fields)))


def test_stops(local, remote):
    (whole,) = local.generate(PROMPTS[0], SamplingParams(temperature=0))[0].outputs
    word, end = whole.text.split()[3], local.get_tokenizer().eos_token_id
    each = [
        SamplingParams(temperature=0, stop=word),
        SamplingParams(temperature=0, stop=word, include_stop_str_in_output=True),
        SamplingParams(temperature=0, stop_token_ids=[whole.token_ids[4]]),
        SamplingParams(logit_bias={end: 100}),
        SamplingParams(logit_bias={end: 100}, ignore_eos=True, skip_special_tokens=False),
    ]
    outputs = same(local, remote, lambda llm: llm.generate([PROMPTS[0]] * len(each), each))
    assert [(out.outputs[0].finish_reason, out.outputs[0].stop_reason) for out in outputs] == [
        ("stop", word),
        ("stop", word),
        ("stop", whole.token_ids[4]),
        ("stop", None),
        ("length", None),
    ]


def test_a_rank_beyond_the_twentieth_is_unknown(local, remote):
    params = SamplingParams(temperature=5, seed=1, logprobs=2)
    expected = local.generate(PROMPTS[0], params)[0].outputs[0]
    distant = [entry for at in expected.logprobs for entry in at.values() if entry.rank > 20]
    assert distant
    for entry in distant:
        entry.rank = None
    assert remote.generate(PROMPTS[0], params)[0].outputs[0] == expected


def test_chat(local, remote):
    params = SamplingParams(temperature=0, logprobs=1)
    same(local, remote, lambda llm: llm.chat([CHAT, CHAT[1:]], params))
    unfinished = [*CHAT, {"role": "assistant", "content": "Well"}]
    switches = {"add_generation_prompt": False, "continue_final_message": True}
    same(local, remote, lambda llm: llm.chat(unfinished, params, **switches))


def test_a_decoder_that_strips_the_first_space(bin_dir, model, tmp_path):
    """As those of Llama 2 and Mistral do: a chat's reply loses it, and a continuation does not."""
    folder = shutil.copytree(model, tmp_path / "model")
    layout = json.loads((folder / "tokenizer.json").read_text())
    steps = [
        {"type": "Replace", "pattern": {"String": "Ġ"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    layout["decoder"] = {"type": "Sequence", "decoders": steps}
    (folder / "tokenizer.json").write_text(json.dumps(layout))
    bias = {layout["model"]["vocab"]["Ġthe"]: 100}
    params = SamplingParams(temperature=0, max_tokens=2, logit_bias=bias)
    with (
        serve(bin_dir, folder, "--device", "cpu") as server,
        LLM.connect(server.url) as remote,
        LLM(folder, device="cpu") as local,
    ):
        for llm in (local, remote):
            assert llm.chat(CHAT, params)[0].outputs[0].text == "the the"
            assert llm.generate("Hi", params)[0].outputs[0].text == " the the"
        scored = SamplingParams(temperature=0, logprobs=5)
        same(local, remote, lambda llm: llm.generate("Hi", scored))


def test_the_model_s_defaults_and_the_end_of_the_context(bin_dir, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"top_k": 1, "repetition_penalty": 1.5}')
    with (
        serve(bin_dir, folder, "--device", "cpu", "--max-model-len", 64) as server,
        LLM.connect(server.url) as remote,
        LLM(folder, device="cpu", max_model_len=64) as local,
    ):
        same(local, remote, lambda llm: llm.generate(PROMPTS[:3]))
        assert remote.get_default_sampling_params() == local.get_default_sampling_params()
        each = [SamplingParams(seed=1, ignore_eos=True, max_tokens=most) for most in (None, 999)]
        outputs = same(local, remote, lambda llm: llm.generate(PROMPTS[:2], each))
        assert {len(out.prompt_token_ids + out.outputs[0].token_ids) for out in outputs} == {64}
        for llm in (local, remote):
            with pytest.raises(DoesNotFitError, match=r"prompts\[3\].*context length is 64"):
                llm.generate(PROMPTS)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (InvalidInputError, lambda llm: llm.generate({"prompt_token_ids": [10**7]})),
        (InvalidInputError, lambda llm: llm.generate("a", SamplingParams(logit_bias={10**7: 1}))),
        (InvalidInputError, lambda llm: llm.generate("")),
        (InvalidInputError, lambda llm: llm.chat(CHAT, chat_template_kwargs={"role": object()})),
    ],
)
def test_errors_have_the_same_class(local, remote, kind, call):
    for llm in (local, remote):
        with pytest.raises(kind) as raised:
            call(llm)
        assert raised.type is kind


def test_the_tokenizer(local, remote):
    ours, theirs = local.get_tokenizer(), pickle.loads(pickle.dumps(remote.get_tokenizer()))
    remote.close()
    text = "A naïve 船<|im_end|>"
    for call in (
        lambda tokenizer: tokenizer.convert_tokens_to_ids("<|endoftext|>"),
        lambda tokenizer: tokenizer.convert_ids_to_tokens(ours.encode(" the")),
        lambda tokenizer: tokenizer([text, "b"]),
        lambda tokenizer: tokenizer.tokenize(text),
        lambda tokenizer: tokenizer.decode(ours.encode(text)),
        lambda tokenizer: tokenizer.decode(ours.encode(text), skip_special_tokens=True),
        lambda tokenizer: tokenizer.apply_chat_template(CHAT, add_generation_prompt=True),
        lambda tokenizer: tokenizer.apply_chat_template(CHAT, tokenize=False),
    ):
        assert call(theirs) == call(ours)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_only_the_tokenizer_works(remote):
    tokenizer = remote.get_tokenizer()
    token_ids = tokenizer.encode("Hello")
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(RuntimeError, match="forked"):
                remote.generate("Hello")
            remote.close()
            status = int(tokenizer.encode("Hello") != token_ids)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert remote.generate("Hello")[0].prompt_token_ids == token_ids


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("chat_template", lambda llm: llm.chat(CHAT, chat_template="{{ messages }}")),
        ("chat_template", lambda llm: "text" + llm.get_tokenizer().chat_template),
    ],
)
def test_what_http_cannot_give_is_refused_by_name(remote, name, call):
    with pytest.raises(UnsupportedError, match=f"{name}.* is not available over LLM.connect"):
        call(remote)


@pytest.mark.filterwarnings("error")
def test_tools_and_reasoning_before_a_format(bin_dir, model):
    template = "{# <think> </think> <tool_call> #}{{ tools | tojson }}{{ messages[-1].content }}"
    tools = [{"type": "function", "function": {"name": "saw", "parameters": {"type": "object"}}}]
    outputs = StructuredOutputsParams(choice=["7"])
    params = SamplingParams(structured_outputs=outputs, n=16, temperature=100, seed=1)
    with (
        serve(bin_dir, model, "--device", "cpu", "--chat-template", template) as server,
        LLM.connect(server.url) as remote,
        LLM(model, device="cpu", chat_template=template) as local,
    ):
        (output,) = same(local, remote, lambda llm: llm.chat(CHAT[:1], params, tools=tools))
    assert "saw" in output.prompt
    assert {choice.text[:7] for choice in output.outputs} == {"7", "<think>"}


def test_sleep_and_the_prefix_cache(local, remote):
    def cached_tokens(llm, salt="a"):
        return llm.generate({"prompt": "y " * 200, "cache_salt": salt})[0].num_cached_tokens

    def story(llm):
        counts = [cached_tokens(llm), cached_tokens(llm), cached_tokens(llm, "b")]
        llm.reset_prefix_cache()
        counts.append(cached_tokens(llm))
        states = []
        for level in (0, 1):
            llm.sleep(level)
            weights_bytes = llm.get_memory()["pools"][0]["accounts"]["weights"]
            states.append((llm.is_sleeping(), weights_bytes > 0))
            llm.wake_up()
            assert not llm.is_sleeping()
        return counts, states, llm.generate("Hi", SamplingParams(seed=1))[0].outputs

    expected = story(local)
    assert [count > 0 for count in expected[0]] == [False, True, False, False]
    assert expected[1] == [(True, True), (True, False)]
    assert story(remote) == expected


def test_the_tokenizer_and_the_plan_are_described_alike(local, remote):
    for name in ("vocab_size", "all_special_ids", "eos_token", "eos_token_id", "pad_token_id"):
        assert getattr(remote.get_tokenizer(), name) == getattr(local.get_tokenizer(), name)
    assert remote.get_tokenizer().eos_token == "<|im_end|>"
    assert remote.get_plan().keys() == local.get_plan().keys()
    assert remote.get_plan()["weights_bytes"] == local.get_plan()["weights_bytes"]
