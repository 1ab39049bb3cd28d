"""Each allocation fails in turn. What follows is a clear error or a recovery, and no byte is lost.

A charge or a mapping may cost a request, but never the server. The heap's small blocks are needed
even to report an error, so for one of those the server may also end, as long as it says why.
"""

import contextlib
import http.client
import re
import subprocess
from collections import Counter

import pytest

from tests.faults import workloads
from tests.faults.injection import Injector, said
from tests.faults.workloads import STUCK_AFTER_SECONDS, Refusal, fetch, patiently
from tests.harness.repository import write_repository
from tests.harness.server import start, wait_until

NAMES_THE_CAUSE = re.compile("memory|addresses|thread", re.IGNORECASE)
ONLY_BOOKKEEPING = re.compile("inplace<Completion|HttpMetrics::record|log_since|log_change")
ENGINE_FLAGS = ("--max-model-len", 256, "--enable-sleep-mode", "--memory-wait", 1)
HYBRID = {"layers": 2, "overrides": {"layer_types": ["linear_attention", "full_attention"]}}
KINDS = [
    "charge",
    "mapping",
    "thread",
    pytest.param("heap", marks=pytest.mark.slow),
    pytest.param("gpu mapping", marks=[pytest.mark.gpu, pytest.mark.slow]),
]


class Subject:
    """A server's model and flags, and the faults that were met with it."""

    def __init__(self, injector, model, flags):
        self.injector, self.model = injector, model
        self.flags = ("--device", "cuda" if "gpu" in injector.kind else "cpu", *flags)
        self.outcomes, self.problems = Counter(), []

    def start(self):
        return start(self.injector.bin_dir, self.model, *self.flags, env=self.injector.env)

    @contextlib.contextmanager
    def noting_problems(self, server):
        """So that one run lists them all."""
        try:
            yield
        except (AssertionError, Refusal, OSError, ValueError, subprocess.TimeoutExpired) as problem:
            self.injector.disarm()
            self.problems.append(f"{problem!r:.300}\n{self.injector.describe(server.log)[-2500:]}")
            server.process.kill()
            server.process.wait()
            self.injector.take_left_bytes()

    def stop(self, server):
        assert server.stop() == 0
        assert self.injector.take_left_bytes() == 0

    def check_ended(self, server):
        assert server.process.wait(STUCK_AFTER_SECONDS) == 1
        assert NAMES_THE_CAUSE.search(said(server.log).partition("error: ")[2])
        assert not self.injector.take_left_bytes()

    def conclude(self):
        print(f"\n{self.injector.kind}: {dict(self.outcomes)}")
        assert not self.problems, "\n\n".join([f"{len(self.problems)} faults", *self.problems[:20]])


@pytest.fixture(params=KINDS)
def subject_for(request, bin_dir, tiny_checkpoint, tmp_path):
    def make(work):
        injector = Injector(bin_dir, tmp_path, request.param)
        if work is workloads.preprocess:
            repository = write_repository(tmp_path / "models", side=8)
            ports = ("--grpc-port", 0, "--metrics-port", 0)
            flags = ("--model-repository", repository, "--idle-release", 0, *ports)
            return Subject(injector, None, flags)
        split = ("--tensor-parallel-size", 2) if work is workloads.on_two_ranks else ()
        if split and injector.kind in ("heap", "gpu mapping"):
            pytest.skip("a rank that fails in the middle of a step ends the engine")
        return Subject(injector, tiny_checkpoint("Qwen3.5-9B", **HYBRID), (*ENGINE_FLAGS, *split))

    return make


def slow(work):
    return pytest.param(work, marks=pytest.mark.slow)


def name_of(work):
    return work.__name__


def has_started(server):
    def is_settled():
        return server.process.poll() is not None or re.search("^Serving .*\n", server.log, re.M)

    wait_until(is_settled, STUCK_AFTER_SECONDS, lambda: "it neither serves nor ends")
    with contextlib.suppress(AssertionError):
        server.wait_until_serving()
    return server.url is not None


@pytest.mark.parametrize(
    "work",
    [workloads.stream, slow(workloads.preprocess), slow(workloads.on_two_ranks)],
    ids=name_of,
)
def test_while_loading(subject_for, work):
    subject = subject_for(work)
    with subject.start() as server:
        server.wait_until_serving()
        expected = work(server, subject.model)
        subject.stop(server)
    has_refused = True
    while has_refused:
        subject.injector.arm()
        with subject.start() as server, subject.noting_problems(server):
            is_serving = has_started(server)
            has_refused = subject.injector.disarm()
            if is_serving and is_sound(subject, server):
                assert patiently(work, server, subject.model) == expected
                subject.stop(server)
                subject.outcomes["recovered"] += has_refused
            elif not is_serving:
                assert has_refused
                subject.check_ended(server)
                subject.outcomes["ended"] += 1
    subject.conclude()
    assert subject.outcomes.total() > 0


def check_names_the_cause(refusal):
    assert NAMES_THE_CAUSE.search(str(refusal))


def is_sound(subject, server):
    """If not, it has said why, and is gone."""
    try:
        fetch(server, "/health" if subject.model else "/v2/health/live")
        return True
    except Refusal as refusal:
        assert subject.injector.kind == "heap"
        check_names_the_cause(refusal)
        subject.stop(server)
        subject.outcomes["unhealthy"] += 1
    except (ConnectionError, http.client.HTTPException):
        assert subject.injector.kind == "heap"
        subject.check_ended(server)
        assert not ONLY_BOOKKEEPING.search(subject.injector.describe(server.log))
        subject.outcomes["ended"] += 1
    return False


def outcome_of(subject, server, work, expected):
    try:
        assert work(server, subject.model) == expected
        return "recovered"
    except Refusal as refusal:
        check_names_the_cause(refusal)
        return "refused"
    except (ConnectionError, http.client.HTTPException):
        assert subject.injector.kind == "heap"
        return "disconnected"


@pytest.mark.parametrize(
    "work",
    [
        workloads.stream,
        workloads.crowd,
        workloads.images,
        workloads.schema,
        workloads.operate,
        workloads.preprocess,
        slow(workloads.on_two_ranks),
    ],
    ids=name_of,
)
def test_while_serving(subject_for, work):
    subject = subject_for(work)
    if work is workloads.crowd and subject.injector.kind == "heap":
        pytest.skip("it comes to the same places as a stream")
    with subject.start() as server:
        server.wait_until_serving()
        expected = work(server, subject.model)
    has_refused = True
    while has_refused:
        with subject.start() as server, subject.noting_problems(server):
            server.wait_until_serving()
            while True:
                subject.injector.arm()
                outcome = outcome_of(subject, server, work, expected)
                has_refused = subject.injector.disarm()
                assert has_refused or outcome == "recovered"
                if not is_sound(subject, server):
                    break
                assert patiently(work, server, subject.model) == expected
                if not has_refused:
                    subject.stop(server)
                    break
                subject.outcomes[outcome] += 1
                if subject.model:
                    workloads.operate(server, subject.model)  # or the caches would spare it
    subject.conclude()
    # A light request may need no thread, and no charge beyond its floor.
    assert subject.outcomes.total() > 0 or subject.injector.kind in (
        "charge",
        "thread",
        "gpu mapping",
    )
