"""Engines whose ranks are processes of their own."""

import asyncio
import os
import signal
import threading

import pytest
from plimsoll import LLM, AsyncLLM, EngineArgs, SamplingParams
from plimsoll.errors import InvalidInputError, UnavailableError

from tests.harness.processes import descendants, is_running
from tests.harness.server import wait_until

SETTINGS = {"device": "cpu", "max_model_len": 512}
GREEDY = SamplingParams(temperature=0, max_tokens=8, logprobs=0, ignore_eos=True)
PROMPTS = ["Hello", "The load line is"]


@pytest.fixture
def new_children():
    before = descendants(os.getpid())
    return lambda: descendants(os.getpid()) - before


def choices(outputs):
    return [output.outputs[0] for output in outputs]


@pytest.mark.parametrize("size", ["pipeline_parallel_size", "data_parallel_size"])
def test_the_same_answers_and_no_process_after_closing(llm, tiny_model, new_children, size):
    with LLM(tiny_model, **SETTINGS, **{size: 2}) as split:
        assert len(new_children()) == 2
        assert choices(split.generate(PROMPTS, GREEDY)) == choices(llm.generate(PROMPTS, GREEDY))
    assert not new_children()


def test_ranks_outlive_their_thread_and_end_with_sleep_and_dropping(llm, tiny_model, new_children):
    made = []
    maker = threading.Thread(
        target=lambda: made.append(LLM(tiny_model, **SETTINGS, tensor_parallel_size=2))
    )
    maker.start()
    maker.join()
    (split,) = made
    made.clear()
    answers = choices(split.generate(PROMPTS, GREEDY))
    # Sums over ranks round differently.
    first_scores = [
        [next(iter(choice.logprobs[0].values())).logprob for choice in each]
        for each in (answers, choices(llm.generate(PROMPTS, GREEDY)))
    ]
    assert first_scores[0] == pytest.approx(first_scores[1], abs=0.1)
    split.sleep()
    assert not new_children()
    split.wake_up()
    assert len(new_children()) == 2
    assert choices(split.generate(PROMPTS, GREEDY)) == answers
    del split
    assert not new_children()


def test_a_stream_fails_when_a_rank_dies(tiny_model, new_children):
    async def main():
        async with AsyncLLM(tiny_model, device="cpu", tensor_parallel_size=2) as engine:
            outputs = [output async for output in engine.generate("Hello", GREEDY, "short")]
            assert len(outputs[-1].outputs[0].token_ids) == 8
            endless = engine.generate("On", SamplingParams(max_tokens=30000, ignore_eos=True), "a")
            await anext(endless)
            os.kill(max(new_children()), signal.SIGKILL)
            with pytest.raises(UnavailableError, match="rank"):
                [output async for output in endless]
            with pytest.raises(UnavailableError, match="rank"):
                await engine.check_health()

    asyncio.run(main())
    assert not new_children()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_no_rank_outlives_the_interpreter(tiny_model, start_python, ending):
    script = f"""
        import os, sys, time
        from plimsoll import LLM
        llm = LLM(sys.argv[1], device="cpu", max_model_len=512, tensor_parallel_size=2)
        # A forked child, as of a data loader, holds copies of every descriptor.
        if (forked := os.fork()) == 0:
            time.sleep(60)
            os._exit(0)
        print(forked)
        input()
        {ending}
    """
    process = start_python(script, tiny_model)
    forked = int(process.stdout.readline())
    try:
        ranks = descendants(process.pid) - {forked}
        assert len(ranks) == 2
        print(file=process.stdin, flush=True)
        process.wait(timeout=20)
        wait_until(lambda: not any(map(is_running, ranks)), 10, lambda: "a rank lives on")
    finally:
        os.kill(forked, signal.SIGKILL)


def test_a_split_that_does_not_divide_is_refused_in_pythons_words(tiny_model, new_children):
    with pytest.raises(ValueError, match="tensor_parallel_size") as refusal:
        LLM(tiny_model, **SETTINGS, tensor_parallel_size=3)
    assert "--" not in str(refusal.value)
    assert not new_children()


@pytest.mark.parametrize("given", [[1, 1], (1, 1), "1,1", "1, 1"])
def test_ways_to_write_device_ids(given):
    assert EngineArgs("a/b", device_ids=given)._settings()["device_ids"] == [1, 1]


@pytest.mark.parametrize("given", [[], "", "0,a", [-1], [0.5], [None]])
def test_bad_device_ids(given):
    with pytest.raises(InvalidInputError, match="device_ids"):
        LLM("a/b", device_ids=given)
