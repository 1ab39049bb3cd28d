"""Formats and the other limits on tokens, on random weights."""

import asyncio
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from plimsoll import LLM, AsyncEngineArgs, AsyncLLM, PlimsollWarning, SamplingParams
from plimsoll.errors import InvalidInputError, UnsupportedError
from plimsoll.sampling_params import GuidedDecodingParams, StructuredOutputsParams

from tests.grammar.schemas import Owner, violations
from tests.harness.server import wait_until

HELLO = [{"role": "user", "content": "Hello"}]
MAY_THINK = "{# <think> and </think> #}{{ messages[0].content }}"
THINKS = "{# </think> #}{{ messages[0].content }}<think>\n"


def formatted(max_tokens=200, seed=1, fields=None, **constraint):
    outputs = StructuredOutputsParams(**constraint)
    return SamplingParams(
        structured_outputs=outputs, max_tokens=max_tokens, seed=seed, **fields or {}
    )


def choices(llm, params):
    return llm.generate("Say:", params, use_tqdm=False)[0].outputs


def token(llm, text):
    (only,) = llm.get_tokenizer().encode(text, add_special_tokens=False)
    return only


@pytest.mark.parametrize(
    ("constraint", "regex"),
    [
        ({"regex": r" \d{3}-[ab]"}, r" \d{3}-[ab]"),
        ({"choice": ["north", "south"]}, "north|south"),
        ({"grammar": 'root ::= "(" [xy] ")"'}, r"\([xy]\)"),
        ({"json": '{"enum": [1, "a"]}'}, '1|"a"'),
        (
            {"structural_tag": {"format": {"type": "const_string", "value": "<|im_start|>a"}}},
            r"<\|im_start\|>a",
        ),
    ],
)
def test_each_choice_has_the_format(llm, constraint, regex):
    for choice in choices(llm, formatted(fields={"n": 6}, **constraint)):
        assert re.fullmatch(regex, choice.text)
        assert (choice.finish_reason, choice.stop_reason) == ("stop", None)


def test_a_pydantic_model_and_the_old_names(llm):
    guided = GuidedDecodingParams(json=Owner, disable_any_whitespace=True, backend="xgrammar")
    params = pickle.loads(pickle.dumps(SamplingParams(guided_decoding=guided, max_tokens=99, n=4)))
    for choice in choices(llm, params):
        assert violations(Owner.model_json_schema(), choice.text) == []
    assert choices(llm, formatted(json_object=True, max_tokens=3))[0].text.startswith("{")


@pytest.mark.parametrize("fields", [{"min_tokens": 50}, {"ignore_eos": True}])
def test_a_format_may_end_only_when_it_must(llm, fields):
    eos = llm.get_tokenizer().eos_token_id
    eager = {"logit_bias": {eos: 100}}
    assert len(choices(llm, formatted(regex="[0-9]{1,9}", fields=eager))[0].token_ids) == 2
    (choice,) = choices(llm, formatted(regex="[0-9]{1,9}", fields=eager | fields))
    assert (len(choice.text), choice.finish_reason) == (9, "stop")


def test_stops_cut_a_format(llm):
    stop = token(llm, "7")
    (choice,) = choices(llm, formatted(regex="x7y", fields={"stop_token_ids": [stop]}))
    assert (choice.text, choice.stop_reason) == ("x", stop)


def test_allowed_token_ids_and_bad_words(llm):
    allowed = [token(llm, digit) for digit in "123"]
    fields = {"allowed_token_ids": allowed, "max_tokens": 200, "seed": 1, "temperature": 100}
    text = choices(llm, SamplingParams(**fields))[0].text
    assert set(text) == set("123")
    assert "12" in text
    text = choices(llm, SamplingParams(bad_words=["12", "3"], **fields))[0].text
    assert re.fullmatch("2*1+", text)
    with pytest.raises(InvalidInputError, match="leave no token"):
        choices(llm, formatted(regex="1x", fields={"allowed_token_ids": allowed}))


def test_min_tokens_holds_off_an_end_that_is_allowed(llm):
    eos, one = llm.get_tokenizer().eos_token_id, token(llm, "1")
    fields = {"min_tokens": 3, "logit_bias": {eos: 100}}
    (choice,) = choices(llm, SamplingParams(allowed_token_ids=[eos, one], **fields))
    assert (choice.text, choice.finish_reason) == ("111", "stop")
    with pytest.raises(InvalidInputError, match=r"min_tokens .* leave no token"):
        choices(llm, SamplingParams(allowed_token_ids=[eos], **fields))


@pytest.mark.parametrize("budget", [0, 5])
def test_a_format_binds_after_the_reasoning(llm, budget):
    eos = llm.get_tokenizer().eos_token_id
    fields = {"thinking_token_budget": budget, "logit_bias": {eos: 100, token(llm, "q"): 50}}
    params = formatted(choice=["yes"], fields=fields)
    (output,) = llm.chat(HELLO, params, chat_template=THINKS)
    assert output.outputs[0].text == "q" * budget + "</think>yes"


def test_a_reply_may_open_its_reasoning_or_not(llm):
    fields = {"n": 40, "temperature": 100, "thinking_token_budget": 2}
    (output,) = llm.chat(HELLO, formatted(choice=["7"], fields=fields), chat_template=MAY_THINK)
    texts = [choice.text for choice in output.outputs]
    assert all(re.fullmatch("(<think>.*</think>)?7", text, re.DOTALL) for text in texts)
    assert {text == "7" for text in texts} == {True, False}


def test_whitespace_may_come_before_the_reasoning(llm):
    fields = {"n": 40, "temperature": 100, "thinking_token_budget": 0}
    (output,) = llm.chat(HELLO, formatted(regex="\n7", fields=fields), chat_template=MAY_THINK)
    assert "\n<think></think>\n7" in [choice.text for choice in output.outputs]


def test_a_reasoning_parser_can_be_named(tiny_model):
    params = formatted(choice=["yes"], fields={"thinking_token_budget": 0})
    with LLM(tiny_model, device="cpu", max_model_len=256, reasoning_parser="deepseek_r1") as llm:
        (output,) = llm.chat(HELLO, params, chat_template="{{ messages[0].content }}")
    assert output.outputs[0].text == "</think>yes"


def test_a_budget_without_reasoning_is_reported(llm):
    with pytest.warns(PlimsollWarning, match="thinking_token_budget has no effect"):
        llm.chat(HELLO, SamplingParams(thinking_token_budget=1), chat_template="{{ 1 }}")


def test_bad_formats_raise_and_leave_the_engine_well(llm):
    with pytest.raises(InvalidInputError, match="exactly one"):
        StructuredOutputsParams(regex="a", choice=["a"])
    with pytest.raises(UnsupportedError, match="whitespace_pattern"):
        StructuredOutputsParams(json={}, whitespace_pattern=" ")
    with pytest.raises(InvalidInputError, match='"not" at #'):
        choices(llm, formatted(json={"not": {}}))
    with pytest.raises(InvalidInputError, match="leaves no token"):
        choices(llm, formatted(grammar="root ::= root"))
    assert choices(llm, formatted(choice=["a"]))[0].text == "a"


def test_a_format_survives_sleep_which_drops_the_grammars(llm):
    def accounts():
        return llm.get_memory()["pools"][0]["accounts"]

    params = formatted(regex="([0-9],){60}", fields={"n": 4})
    expected = [choice.text for choice in choices(llm, params)]
    assert accounts()["grammars"] > 0
    llm.sleep()
    assert accounts().get("grammars", 0) == 0
    llm.wake_up()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(choices, llm, params)
        wait_until(
            lambda: running.done() or llm.get_memory()["engine"]["running_sequences"], 60, str
        )
        llm.sleep(mode="keep")
        llm.wake_up()
        assert [choice.text for choice in running.result()] == expected


def test_closing_stops_a_compilation_and_async_llm_takes_formats(tiny_model):
    async def run(engine):
        async for output in engine.generate("Say:", formatted(choice=["left"]), "1"):
            text = output.outputs[0].text
        return text

    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(tiny_model, device="cpu", max_model_len=256))
    assert asyncio.run(run(engine)) == "left"
    engine.shutdown()

    endless = {"allOf": [{"anyOf": [{"minimum": n}, {"maximum": 99}]} for n in range(40)]}
    with ThreadPoolExecutor(1) as pool, LLM(tiny_model, device="cpu", max_model_len=256) as llm:
        running = pool.submit(choices, llm, formatted(json=endless))
        wait_until(lambda: llm.get_memory()["pools"][0]["accounts"].get("grammars"), 60, str)
    assert running.exception() is not None
