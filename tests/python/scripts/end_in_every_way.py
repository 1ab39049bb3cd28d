"""Ends an engine in each way, with the garbage collector off.

After each line that it prints, it waits for the test to measure it.
"""

import asyncio
import contextlib
import gc
import sys
import threading
import time

from plimsoll import LLM, AsyncLLM, SamplingParams
from plimsoll.errors import ClosedError

gc.disable()
MODEL, DEVICE = sys.argv[1:]
SHORT = SamplingParams(temperature=0, max_tokens=3, logprobs=1)
ENDLESS = SamplingParams(max_tokens=4000, ignore_eos=True)


def pause(label):
    print(label)
    input()


def load(kind=LLM):
    engine = kind(MODEL, device=DEVICE, max_model_len=4096)
    pause("loaded")
    return engine


def start_endless_requests(llm, errors):
    def work():
        try:
            llm.generate(["a", "b"], ENDLESS)
        except Exception as error:
            errors.append(type(error))

    thread = threading.Thread(target=work)
    thread.start()
    while not llm.get_memory()["engine"]["running_sequences"]:
        time.sleep(0.001)
    return thread


def del_with_results_kept():
    llm = load()
    outputs, tokenizer = llm.generate("Hello", SHORT), llm.get_tokenizer()
    del llm
    pause("del with results kept")
    assert tokenizer.decode(outputs[0].prompt_token_ids) == "Hello"


def leaving_a_function():
    def evaluate():
        llm = load()
        return llm.chat([{"role": "user", "content": "Hello"}], SHORT)

    outputs = evaluate()
    pause("leaving a function")
    assert outputs[0].finished


def leaving_a_function_by_an_exception():
    def evaluate():
        llm = load()
        llm.generate(["fine", [-1]], ENDLESS)

    with contextlib.suppress(ValueError):
        evaluate()
    pause("leaving a function by an exception")


def del_with_tracebacks_kept():
    llm = load()
    errors = []
    for prompts in (["fine", [-1]], {"promt": "a"}, ([1] * 5000 for _ in range(1))):
        try:
            llm.generate(prompts, ENDLESS)
        except ValueError as error:
            errors.append(error)
    del llm
    pause("del with tracebacks kept")
    assert len(errors) == 3


def with_block():
    with load() as llm:
        llm.generate("Hello", SHORT)
    pause("with")
    llm.close()


def close_under_another_thread():
    llm = load()
    errors = []
    thread = start_endless_requests(llm, errors)
    llm.close()
    pause("close under another thread")
    thread.join()
    assert errors == [ClosedError]


def del_on_another_thread():
    holder = [load()]
    thread = threading.Thread(target=holder.clear)
    thread.start()
    thread.join()
    pause("del on another thread")


async def del_in_the_middle_of_a_stream():
    engine = load(AsyncLLM)
    stream = engine.generate("Hello", ENDLESS, "1")
    await anext(stream)
    del engine
    pause("del in the middle of a stream")
    try:
        async for _ in stream:
            pass
    except ClosedError:
        return
    raise AssertionError("the stream outlived its engine")


def sleep():
    llm = load()
    before = llm.generate("Hello", SHORT)[0].outputs[0].token_ids
    llm.sleep()
    pause("sleep")
    llm.wake_up()
    assert llm.generate("Hello", SHORT)[0].outputs[0].token_ids == before


del_with_results_kept()
leaving_a_function()
leaving_a_function_by_an_exception()
del_with_tracebacks_kept()
with_block()
close_under_another_thread()
del_on_another_thread()
asyncio.run(del_in_the_middle_of_a_stream())
sleep()
