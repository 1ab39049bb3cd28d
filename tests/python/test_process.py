"""Exit, fork, Ctrl+C and threads."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from plimsoll import LLM, SamplingParams
from plimsoll.errors import ClosedError, NotFoundError

from tests.checkpoint.mock_hub import REPO, MockHub

PRELUDE = """
import itertools, os, sys, threading, time
from plimsoll import LLM, SamplingParams
ENDLESS = SamplingParams(max_tokens=400, ignore_eos=True)
def load():
    return LLM(sys.argv[1], device="cpu", max_model_len=512)
def generate_for_ever(llm):
    llm.generate(itertools.repeat("a"), ENDLESS, use_tqdm=False)
def wait_until_busy(llm):
    while not llm.get_memory()["engine"]["running_sequences"]:
        time.sleep(0.001)
"""

EXITS = {
    "unclosed": "llm = load()",
    "asleep": "llm = load(); llm.sleep()",
    "daemon-generating": """
llm = load()
for _ in range(3):
    threading.Thread(target=generate_for_ever, args=[llm], daemon=True).start()
wait_until_busy(llm)
""",
    "daemon-loading": """
threading.Thread(target=lambda: [load().close() for _ in itertools.count()], daemon=True).start()
time.sleep(0.1)
""",
    "daemon-tokenizing": """
tokenizer = load().get_tokenizer()
def encode():
    while True:
        tokenizer.encode("word " * 1000)
threading.Thread(target=encode, daemon=True).start()
time.sleep(0.05)
""",
}


@pytest.mark.parametrize("case", EXITS)
def test_exit_is_quiet(run_python, tiny_model, case):
    assert run_python(PRELUDE + EXITS[case], tiny_model) == ("", "")


def test_no_other_package_is_needed(run_python, tiny_model):
    script = """
llm = load()
llm.chat([{"role": "user", "content": "Hello"}])
llm.get_tokenizer()("Hello")
print(sorted({"torch", "numpy", "tqdm", "transformers"} & set(sys.modules)))
"""
    assert run_python(PRELUDE + script, tiny_model)[0] == "[]\n"


def test_a_forked_child_is_refused_and_leaves_the_engine_alone(run_python, tiny_model):
    script = """
llm = load()
greedy = SamplingParams(temperature=0)
before = llm.generate("a", greedy)[0].outputs
threading.Thread(target=generate_for_ever, args=[llm], daemon=True).start()
wait_until_busy(llm)
for closes in (True, False):
    if (child := os.fork()) == 0:
        try:
            llm.generate("a")
        except RuntimeError as error:
            print(str(error).splitlines()[0].replace(str(os.getppid()), "N"))
        if closes:
            llm.close()
            assert load().generate("a", greedy)[0].outputs == before
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
steps = llm.get_memory()["engine"]["steps"]
while llm.get_memory()["engine"]["steps"] == steps:
    time.sleep(0.001)
"""
    output, _ = run_python(PRELUDE + script, tiny_model)
    assert output == "this engine belongs to process N, and does not survive a fork\n" * 2


def test_ctrl_c_ends_generate_and_leaves_the_engine_usable(run_python, tiny_model):
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
llm = load()
threading.Thread(target=lambda: (wait_until_busy(llm), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    generate_for_ever(llm)
except KeyboardInterrupt:
    print(llm.generate("a", SamplingParams(max_tokens=1))[0].finished)
    while (engine := llm.get_memory()["engine"])["running_sequences"]:
        time.sleep(0.001)
    print(engine["waiting_sequences"], engine["generated_tokens"] < 100 * ENDLESS.max_tokens)
"""
    assert run_python(PRELUDE + script, tiny_model)[0] == "True\n0 True\n"


def test_ctrl_c_ends_a_stalled_download(start_python, tiny_model, tmp_path):
    is_stalled = threading.Event()

    def stall(request, reply):
        if (request.host, request.method) == ("storage", "GET"):
            reply.stall_at = 1000
            is_stalled.set()

    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    load()
except KeyboardInterrupt:
    print("interrupted")
"""
    hub = MockHub()
    try:
        hub.publish({file.name: file.read_bytes() for file in tiny_model.iterdir()})
        hub.tamper = stall
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HOME": str(tmp_path), "HF_HUB_DOWNLOAD_TIMEOUT": "600", "no_proxy": "*"}
        process = start_python(PRELUDE + script, REPO, env=env)
        assert is_stalled.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0] == "interrupted\n"
    finally:
        hub.stop()


def test_no_thread_or_descriptor_is_left(tiny_model, tmp_path):
    def handles():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    threads, descriptors = handles()
    with LLM(tiny_model, device="cpu") as llm:
        llm.generate("a")
        assert handles()[0] > threads
    with pytest.raises((ValueError, NotFoundError)):
        LLM(tmp_path, device="cpu")
    deadline = time.monotonic() + 5  # the kernel lists a thread for a moment after its join
    while handles()[0] > threads and time.monotonic() < deadline:
        time.sleep(0.01)
    assert handles()[0] <= threads
    assert handles()[1] <= descriptors


def test_use_after_close_is_an_error(tiny_model):
    llm = LLM(tiny_model, device="cpu")
    llm.close()
    llm.close()
    for call in (lambda: llm.generate("a"), llm.sleep, llm.wake_up, llm.get_plan, llm.get_memory):
        with pytest.raises(ClosedError, match="has been closed"):
            call()


def test_threads_share_an_engine(llm):
    def answer(prompt):
        return llm.generate([prompt] * 5, SamplingParams(temperature=0))[-1].outputs

    prompts = [f"number {n}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, prompts)) == [answer(prompt) for prompt in prompts]
