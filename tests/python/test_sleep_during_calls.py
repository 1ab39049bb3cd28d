"""Calls with more prompts than the engine has been given, when it is told to sleep."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from plimsoll import LLM, SamplingParams
from plimsoll.errors import ClosedError, UnavailableError

PROMPTS = 600
SHORT = SamplingParams(temperature=0, max_tokens=2, ignore_eos=True)


class Batch:
    """Stands still half-way through its prompts, until it is released."""

    def __init__(self, llm):
        self.is_half_way, self.is_released = threading.Event(), threading.Event()
        pool = ThreadPoolExecutor(1)
        self.outputs = pool.submit(llm.generate, self.prompts(), SHORT, use_tqdm=False)
        pool.shutdown(wait=False)
        assert self.is_half_way.wait(60)

    def prompts(self):
        for index in range(PROMPTS):
            if index == PROMPTS // 2:
                self.is_half_way.set()
                self.is_released.wait(60)
            yield "hi"

    def check_complete(self):
        lengths = [len(output.outputs[0].token_ids) for output in self.outputs.result(60)]
        assert lengths == [2] * PROMPTS


def check_a_batch_outlasts_sleep(llm, mode):
    batch = Batch(llm)
    if mode == "wait":
        threading.Timer(0.2, batch.is_released.set).start()
    llm.sleep(1, mode)
    try:
        batch.is_released.set()
        if mode == "wait":
            batch.check_complete()
        else:
            time.sleep(0.3)
            assert not batch.outputs.done()
        with pytest.raises(UnavailableError, match="wake_up"):
            llm.generate("a new call")
    finally:
        llm.wake_up()
    batch.check_complete()


@pytest.mark.parametrize("mode", ["keep", "wait"])
def test_a_batch_outlasts_sleep(llm, mode):
    check_a_batch_outlasts_sleep(llm, mode)


@pytest.mark.parametrize(
    ("end", "kind"),
    [(LLM.close, ClosedError), (LLM.sleep, UnavailableError)],
    ids=["close", "abort"],
)
def test_a_kept_batch_can_be_ended(tiny_model, end, kind):
    with LLM(tiny_model, device="cpu", max_model_len=512) as llm:
        batch = Batch(llm)
        llm.sleep(1, "keep")
        batch.is_released.set()
        time.sleep(0.1)
        end(llm)
        with pytest.raises(kind):
            batch.outputs.result(60)
