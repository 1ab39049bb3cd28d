import contextlib
import os
import pty
import select
import signal
import subprocess
import termios

import pytest

from tests.harness.server import command_line, plimsoll, wait_until

GREEDY = ("--device", "cpu", "--temperature", 0)


@pytest.fixture
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self._descriptor = descriptor
        self._unread = b""

    def read_until(self, mark):
        def has_arrived():
            while mark not in self._unread and select.select([self._descriptor], [], [], 0)[0]:
                self._unread += os.read(self._descriptor, 65536)
            return mark in self._unread

        wait_until(has_arrived, 60, lambda: f"no {mark} in {self._unread[-500:]}")
        text, _, self._unread = self._unread.partition(mark)
        return text.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def say(self, line):
        """Returns what is printed before the next prompt."""
        self.type(f"{line}\n")
        return self.read_until(b"\r\n>>> ")


@contextlib.contextmanager
def chat(bin_dir, model, *flags):
    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)
    settings[3] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    line = command_line(bin_dir, "run", model, *GREEDY, *flags)
    process = subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        terminal = Terminal(process, ours)
        terminal.read_until(b"\r\n>>> ")
        yield terminal
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_real_model_answers_a_prompt(bin_dir, real_model):
    result = plimsoll(bin_dir, "run", real_model, "What is the capital of France?", *GREEDY)
    assert result.returncode == 0
    assert "Paris" in result.stdout
    assert "was cut" not in result.stderr


def test_piped_input_is_one_prompt(bin_dir, model):
    command = ("run", model, *GREEDY, "--max-tokens", 12)
    given = plimsoll(bin_dir, *command, "one\ntwo")
    piped = plimsoll(bin_dir, *command, stdin="one\ntwo\n")
    assert given.returncode == piped.returncode == 0
    assert given.stdout.strip()
    assert piped.stdout == given.stdout
    assert "cut at --max-tokens 12" in piped.stderr
    assert plimsoll(bin_dir, *command, "one\ntwo", "--system", "Be brief.").stdout != given.stdout
    assert "not read" in plimsoll(bin_dir, *command, "one", stdin="two").stderr


@pytest.mark.parametrize(
    ("words", "message"), [(0, "empty"), (100, "64"), (100_000, "cannot fit the 64-token context")]
)
def test_piped_input_that_is_empty_or_too_long(bin_dir, model, words, message):
    result = plimsoll(bin_dir, "run", model, *GREEDY, "--max-model-len", 64, stdin="a " * words)
    assert result.returncode == 1
    assert message in result.stderr.partition("error: ")[2]


def test_history_counts_until_it_is_cleared(bin_dir, model):
    with chat(bin_dir, model, "--max-tokens", 12) as terminal:
        first = terminal.say("Hello")
        assert terminal.say("Hello") != first
        assert "cleared" in terminal.say("/clear")
        assert "/exit" in terminal.say("/help")
        assert terminal.say("Hello") == first
        terminal.type("/exit\n")
        assert terminal.process.wait(timeout=60) == 0


def test_says_when_the_context_is_full(bin_dir, model):
    with chat(bin_dir, model, "--max-model-len", 64) as terminal:
        first = terminal.say("Hello")
        assert "cut at the end of the 64-token context" in first
        assert "error: " in terminal.say("a " * 100)
        notice, _, second = terminal.say("Hello").partition("\n")
        assert "2 oldest messages are forgotten" in notice
        assert second == first


def test_ctrl_c_stops_the_answer_and_ctrl_d_leaves(bin_dir, model):
    with chat(bin_dir, model) as terminal:
        terminal.type("Hello\n")
        terminal.read_until(b" ")
        terminal.process.send_signal(signal.SIGINT)
        assert "was cut" not in terminal.read_until(b"\r\n>>> ")
        terminal.process.send_signal(signal.SIGINT)
        assert "Ctrl+D" in terminal.read_until(b"\r\n>>> ")
        terminal.type("\x04")
        assert terminal.process.wait(timeout=60) == 0


def test_dropped_characters_are_reported(bin_dir, real_model):
    result = plimsoll(bin_dir, "run", real_model, "a\x04b\x06", *GREEDY, "--max-tokens", 1)
    assert result.returncode == 0
    assert "no token for 2 of the characters in the message" in result.stderr
