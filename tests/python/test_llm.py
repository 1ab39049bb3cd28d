import itertools
import pickle
import threading
import time
import warnings

import pytest
from plimsoll import LLM, EngineArgs, PlimsollWarning, SamplingParams, TextPrompt, TokensPrompt
from plimsoll.errors import AsleepError, DoesNotFitError, UnsupportedError

from tests.harness.checkpoints import with_added_bos

GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
HELLO = [{"role": "user", "content": "Hello"}]


def tokens_of(outputs):
    return [output.outputs[0].token_ids for output in outputs]


def test_a_real_model_answers_and_stops(real_model):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with LLM(real_model, device="cpu") as llm:
        whole, cut = llm.chat(
            [question, question],
            [SamplingParams(temperature=0), SamplingParams(temperature=0, stop=" is")],
        )
        [continued] = llm.generate("The capital of France is", GREEDY)
    assert "What is the capital of France?" in whole.prompt
    [answer] = whole.outputs
    assert (answer.text, answer.finish_reason) == ("The capital of France is Paris.", "stop")
    assert (answer.stop_reason, answer.logprobs, answer.cumulative_logprob) == (None, None, None)
    assert (cut.outputs[0].text, cut.outputs[0].stop_reason) == ("The capital of France", " is")
    assert continued.outputs[0].text.startswith(" Paris")


def test_every_form_of_a_prompt_gives_the_same_reply(llm):
    import numpy

    [first] = llm.generate("Hello there", GREEDY)
    ids = first.prompt_token_ids
    forms = [
        ids,
        numpy.array(ids),
        TextPrompt(prompt="Hello there"),
        TokensPrompt(prompt_token_ids=ids),
    ]
    outputs = llm.generate(forms, GREEDY) + [llm.generate(form, GREEDY)[0] for form in forms]
    assert tokens_of(outputs) == tokens_of([first]) * 8
    assert [output.prompt for output in outputs[:4]] == [None, None, "Hello there", None]
    assert len({output.request_id for output in outputs}) == 8
    assert llm.generate([]) == []


def test_log_probabilities_agree_between_reply_and_prompt(llm):
    params = SamplingParams(n=2, seed=1, max_tokens=6, ignore_eos=True, logprobs=2)
    [output] = llm.generate("Hello", params)
    assert [choice.index for choice in output.outputs] == [0, 1]
    assert output.outputs[0].token_ids != output.outputs[1].token_ids
    for choice in output.outputs:
        whole = output.prompt_token_ids + choice.token_ids
        [scored] = llm.generate(whole, SamplingParams(max_tokens=1, prompt_logprobs=2))
        assert len(scored.prompt_logprobs) == len(whole)
        assert scored.prompt_logprobs[0] is None
        assert scored.prompt_logprobs[-6:] == choice.logprobs
        chosen = [at[token] for token, at in zip(choice.token_ids, choice.logprobs, strict=True)]
        assert choice.cumulative_logprob == pytest.approx(sum(one.logprob for one in chosen))
        assert chosen[0].decoded_token == llm.get_tokenizer().decode(choice.token_ids[0])
        assert {1, 2} <= {one.rank for one in choice.logprobs[0].values()}


def test_parameters_reach_the_engine(llm):
    def reply(**params):
        return llm.generate("Hello", SamplingParams(**params))[0].outputs[0]

    greedy = reply(temperature=0).token_ids
    assert len(greedy) == 16
    assert reply(seed=-5) == reply(seed=-5) != reply(seed=5)
    for narrowing in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert reply(**narrowing).token_ids == greedy
    assert reply(logit_bias={300: 100}, max_tokens=2).token_ids == [300, 300]
    stopped = reply(temperature=0, stop_token_ids=[greedy[0]])
    assert (stopped.finish_reason, stopped.stop_reason) == ("stop", greedy[0])
    assert len(reply(temperature=0, stop_token_ids=[greedy[0]], min_tokens=3).token_ids) >= 3
    assert reply(detokenize=False).text == ""


def test_a_reply_ends_with_the_context(llm):
    [output] = llm.generate([5] * 508, GREEDY)
    assert (len(output.outputs[0].token_ids), output.outputs[0].finish_reason) == (4, "length")
    with pytest.raises(ValueError, match=r"prompts\[1\]: .*maximum context length is 512"):
        llm.generate([[5], [5] * 512], GREEDY)


def test_a_generator_goes_through_a_bounded_window(llm):
    started_at = llm.get_memory()["engine"]["generated_tokens"]
    leads = []

    def prompts():
        for index in range(5000):
            leads.append(index - (llm.get_memory()["engine"]["generated_tokens"] - started_at))
            yield [index % 500, index // 500]

    outputs = llm.generate(prompts(), SamplingParams(max_tokens=1))
    assert [one.prompt_token_ids for one in outputs] == [[n % 500, n // 500] for n in range(5000)]
    assert max(leads) <= 4 * llm.get_plan()["max_num_seqs"] < 2500


def test_a_full_queue_is_waited_for(llm, tiny_model):
    prompts = [f"number {n}" for n in range(20)]
    with LLM(tiny_model, device="cpu", max_num_queued_reqs=2) as narrow:
        assert tokens_of(narrow.generate(prompts, GREEDY)) == tokens_of(
            llm.generate(prompts, GREEDY)
        )


def test_chat_options(llm):
    def rendered(messages, **options):
        return llm.chat(messages, GREEDY, **options)[0].prompt

    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    assert rendered(parts) == rendered(HELLO)
    assert len(rendered(HELLO, add_generation_prompt=False)) < len(rendered(HELLO))
    template = "{{ tools[0].name }} {{ mood }} {{ messages[0].content }}"
    options = {"tools": [{"name": "saw"}], "chat_template_kwargs": {"mood": "calm"}}
    assert rendered(HELLO, chat_template=template, **options) == "saw calm Hello"


def test_special_tokens_in_a_message_stay_text(llm):
    tokenizer = llm.get_tokenizer()
    messages = [{"role": "user", "content": tokenizer.eos_token}]
    [output] = llm.chat(messages, GREEDY, chat_template="{{ messages[0].content }}")
    assert tokenizer.eos_token_id not in output.prompt_token_ids


def test_a_chat_has_one_bos_and_a_doubled_one_is_warned_of(tiny_checkpoint, tmp_path):
    model = with_added_bos(tiny_checkpoint("SmolLM2-135M-Instruct", layers=1), tmp_path / "model")
    with LLM(model, device="cpu", chat_template="{{ bos_token }}{{ messages[0].content }}") as llm:
        bos = llm.get_tokenizer().bos_token_id
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            [chat] = llm.chat(HELLO, GREEDY)
            [bare] = llm.generate("Hello", GREEDY)
            as_it_is = {"add_special_tokens": False}
            [own] = llm.generate(chat.prompt, GREEDY, tokenization_kwargs=as_it_is)
        assert chat.prompt_token_ids == bare.prompt_token_ids == own.prompt_token_ids
        assert chat.prompt_token_ids.count(bos) == 1
        with pytest.warns(PlimsollWarning, match="two BOS"):
            [doubled] = llm.generate(chat.prompt, GREEDY)
        assert doubled.prompt_token_ids == [bos, *chat.prompt_token_ids]


def test_the_prefix_cache_and_its_reset(llm):
    def cached(salt=""):
        prompt = {"prompt_token_ids": list(range(100)), "cache_salt": salt}
        return llm.generate(prompt, GREEDY)[0].num_cached_tokens

    assert [cached(), cached(), cached("other")] == [0, 96, 0]
    assert llm.reset_prefix_cache()
    assert cached() == 0


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_sleeping_engine_says_so_and_wakes_the_same(llm, level):
    before = tokens_of(llm.generate("Hello", GREEDY))
    llm.sleep(level)
    assert llm.is_sleeping()
    assert (llm.get_memory()["pools"][0]["accounts"]["weights"] == 0) == (level > 0)
    with pytest.raises(AsleepError, match="wake_up"):
        llm.generate("Hello")
    llm.wake_up(tags=["weights"])
    assert not llm.is_sleeping()
    assert tokens_of(llm.generate("Hello", GREEDY)) == before


def test_requests_kept_over_a_sleep_end_the_same(llm):
    params = SamplingParams(temperature=0, max_tokens=400, ignore_eos=True)
    outputs = []
    thread = threading.Thread(target=lambda: outputs.extend(llm.generate("Hello", params)))
    thread.start()
    while thread.is_alive() and not llm.get_memory()["engine"]["running_sequences"]:
        time.sleep(0.001)
    llm.sleep(mode="keep")
    llm.wake_up()
    thread.join()
    assert tokens_of(outputs) == tokens_of(llm.generate("Hello", params))


def test_progress(llm, capsys):
    llm.generate(["a", "b"], use_tqdm=False)
    assert capsys.readouterr() == ("", "")
    llm.generate(["a", "b"])
    assert "2/2" in capsys.readouterr().err

    from tqdm import tqdm

    bars = []
    llm.generate(["a", "b"], use_tqdm=lambda **options: bars.append(tqdm(**options)) or bars[0])
    assert (bars[0].n, bars[0].total) == (2, 2)


def test_values_pickle_and_the_engine_says_why_not(llm):
    params = SamplingParams(logprobs=1, prompt_logprobs=1, stop="x", logit_bias={1: 2})
    for value in (params, llm.generate("Hello you", params), EngineArgs("a/b", max_model_len=9)):
        assert pickle.loads(pickle.dumps(value)) == value
    tokenizer = llm.get_tokenizer()
    assert pickle.loads(pickle.dumps(tokenizer))("Hello") == tokenizer("Hello")
    with pytest.raises(TypeError, match=r"LLM\.connect"):
        pickle.dumps(llm)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"prompt": "a", "mm_data": {}}, "did you mean 'multi_modal_data'"),
        ({"promt": "a"}, "did you mean 'prompt'"),
        ({"prompt": "a", "multi_modal_data": {"image": 1}}, "an image is a PIL image"),
        ({}, "needs the key 'prompt'"),
        (HELLO[0], r"chat\(\)"),
        (None, "not NoneType"),
        ([], "empty"),
        ([1, 2.5], "integers"),
        ([2**40], "integers"),
        ([10**6], "the model's tokens go from 0"),
        ("\ud800", "surrogates"),
    ],
    ids=itertools.count(),
)
def test_a_bad_prompt_is_explained(llm, prompt, message):
    with pytest.raises(ValueError, match=message):
        llm.generate(["fine", prompt])


def test_bad_calls_are_explained(llm):
    with pytest.raises(TypeError, match="did you mean 'sampling_params'"):
        llm.generate("a", sampling_param=GREEDY)
    with pytest.raises(TypeError, match=r"plimsoll\.SamplingParams"):
        llm.generate("a", {"temperature": 0})
    with pytest.raises(ValueError, match="more prompts than sampling_params"):
        llm.generate(["a", "b"], [GREEDY])
    with pytest.raises(UnsupportedError, match="lora_request"):
        llm.generate("a", lora_request=object())
    with pytest.raises(UnsupportedError, match="video_url"):
        llm.chat([{"role": "user", "content": [{"type": "video_url"}]}])
    with pytest.raises(ValueError, match="reads only text"):
        llm.chat([{"role": "user", "content": [{"type": "image_url"}]}])
    with pytest.raises(ValueError, match="a conversation is a list"):
        llm.chat("Hello")
    with pytest.raises(ValueError, match="only JSON values"):
        llm.chat(HELLO, chat_template="{{ tools }}", tools=[print])


def test_the_limit_counts_only_the_engine_and_fitting_is_announced(tiny_checkpoint):
    model = tiny_checkpoint("Qwen3-0.6B", overrides={"max_position_embeddings": 2**20})
    with pytest.warns(PlimsollWarning, match="The context is") as warnings:
        llm = LLM(model, device="cpu", memory_limit="200MiB")
    assert warnings[0].filename == __file__
    assert llm.get_plan()["max_model_len"] < 2**20
    assert llm.get_plan()["limit_bytes"] == 200 * 2**20
    assert llm.generate("Hello")[0].finished
    with pytest.raises(DoesNotFitError, match="memory_limit") as refusal:
        LLM(model, device="cpu", memory_limit="200MiB", fit="off")
    assert "--" not in str(refusal.value)


def test_characters_without_a_token_are_reported(real_model):
    params = SamplingParams(max_tokens=1)
    with LLM(real_model, device="cpu") as llm:
        with pytest.warns(PlimsollWarning, match="no token for 2 of"):
            llm.generate("a\x04b\x06", params)
        with pytest.warns(PlimsollWarning, match="no token for 1 of"):
            llm.chat([{"role": "user", "content": "a\x04b"}], params)


@pytest.mark.parametrize("key", ["images", "image_url", "input_audio", "multi_modal_data"])
def test_media_in_a_chat_is_refused_by_name(llm, key):
    part = {"type": "text", "text": "Hello", key: "a.png"}
    for message in (HELLO[0] | {key: ["a.png"]}, {"role": "user", "content": [part]}):
        with pytest.raises(UnsupportedError, match=key):
            llm.chat([message])
    assert llm.chat([HELLO[0] | {key: None}], GREEDY)


@pytest.mark.filterwarnings("error")
def test_what_a_template_never_reads_is_warned_of(llm):
    template = "{{ messages[0].content }} {{ enable_thinking }}"
    llm.chat(HELLO, chat_template=template, chat_template_kwargs={"enable_thinking": False})
    with pytest.warns(PlimsollWarning, match="did you mean 'enable_thinking'"):
        llm.chat(HELLO, chat_template=template, chat_template_kwargs={"enable_thinkng": False})
    with pytest.warns(PlimsollWarning, match="'tools' has no effect"):
        llm.chat(HELLO, tools=[{"name": "saw"}])
