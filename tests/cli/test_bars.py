"""The bars of `plimsoll plan` and `plimsoll ps --watch`."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.pseudo_terminal import in_terminal, without_escapes
from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion
from tests.harness.server import command_line, plan, plimsoll, serve
from tests.harness.several import serve_all
from tests.server.wire import control

CONFIGS = Path(__file__).resolve().parents[2] / "tools" / "configs"
ASCII = {"LC_ALL": "C", "COLUMNS": "80"}
FRAME = r"\x1b\[H(.*?)\x1b\[J"


@pytest.fixture(autouse=True)
def own_namespace(monkeypatch, tmp_path):
    monkeypatch.setenv("PLIMSOLL_NAMESPACE", str(tmp_path))


@pytest.fixture
def qwen(tmp_path):
    shutil.copy(CONFIGS / "Qwen2.5-7B-Instruct.json", tmp_path / "config.json")
    return [tmp_path, "--gpu", "H100", "--fit", "off", "--memory-limit"]


def first_bar(text, label):
    return re.search(rf"^  {label} +(\S*[|┃]\S*) ", text, re.MULTILINE)[1]


def test_a_plans_bars_are_its_figures_to_scale(bin_dir, qwen):
    pool = plan(bin_dir, *qwen, "24GiB")["device"]
    text = plimsoll(bin_dir, "plan", *qwen, "24GiB", env=ASCII).stdout
    assert text.isascii()
    assert "\x1b" not in text
    assert re.search(r"^  # weights  = kv_cache .*\| limit 24 GiB$", text, re.MULTILINE)
    for label in ("floor", "peak"):
        bar = first_bar(text, label).removesuffix("|")
        cell_bytes = pool["limit_bytes"] / len(bar)
        drawn = {"weights": bar.count("#"), "kv_cache": bar.count("=")}
        for account, cells in drawn.items():
            planned_bytes = pool["accounts"][account][f"{label}_bytes"]
            assert cells * cell_bytes == pytest.approx(planned_bytes, abs=1.5 * cell_bytes)
        total_bytes = len(bar.rstrip(".")) * cell_bytes
        assert total_bytes == pytest.approx(pool[f"{label}_bytes"], abs=cell_bytes / 2)


def test_a_plan_that_does_not_fit_crosses_the_line(bin_dir, qwen):
    result = plimsoll(bin_dir, "plan", *qwen, "8GiB", env=ASCII)
    assert result.returncode == 1
    assert re.fullmatch(r"#+\|#+=+\S*", first_bar(result.stdout, "floor"))


@pytest.mark.parametrize(
    ("env", "has_colour", "has_unicode"),
    [
        ({}, True, True),
        ({"NO_COLOR": "1"}, False, True),
        ({"TERM": "dumb"}, False, True),
        ({"LC_ALL": "C"}, True, False),
    ],
)
def test_a_plan_suits_its_terminal(bin_dir, qwen, env, has_colour, has_unicode):
    command = command_line(bin_dir, "plan", *qwen, "24GiB")
    with in_terminal(command, columns=40, env=env) as terminal:
        text = terminal.expect(r"limit +24 GiB +24 GiB\n\n(.*?)\n\n")[1]
    assert ("\x1b[38;5;" in text) == has_colour
    assert text.isascii() != has_unicode
    lines = without_escapes(text).splitlines()
    assert [len(line) for line in lines[:2]] == [39, 39]
    assert max(map(len, lines)) < 40


def test_watch_follows_a_server_and_the_window(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("Qwen3-0.6B")
    watch = command_line(bin_dir, "ps", "--watch", "--interval", 0.1)
    with in_terminal(watch, env={"LC_ALL": "C"}) as terminal:

        def frame_with(pattern):
            terminal.expect(pattern)
            return without_escapes(terminal.expect(FRAME)[1])

        terminal.expect("No engine of yours")
        with serve(bin_dir, model, *CPU.flags, "--memory-limit", "256MiB") as server:
            frame = frame_with(" idle ")
            assert re.search(rf"{server.pid} +\S*{model.name[-8:]} +{server.port} +idle", frame)
            assert re.search(r"\d MiB\n\npid \d+, host: [\d.]+ MiB measured from outside\n", frame)
            assert "p program" in frame
            assert "| limit 256 MiB" in frame
            charged_share = server.pool("host")["charged_bytes"] / 2**28
            bar = first_bar(frame, "now").removesuffix("|")
            assert len(bar.rstrip(".")) == pytest.approx(charged_share * len(bar), abs=1)

            control(server, "/sleep")
            terminal.expect(" asleep ")
            terminal.resize(6, 50)
            lines = frame_with("a taller window").splitlines()
            assert len(lines) == 5
            assert max(map(len, lines)) < 50
        terminal.expect("No engine of yours")
        terminal.type("\x03")
        assert terminal.process.wait(timeout=30) == -signal.SIGINT


def test_watch_gives_a_pipe_plain_lines_and_ends_with_its_reader(bin_dir, tiny_checkpoint):
    def first_lines(count, *flags):
        command = command_line(bin_dir, "ps", "--watch", "--interval", 0.1, *flags)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(count)]
            process.stdout.close()
            process.wait(timeout=30)
        return lines

    flags = [*CPU.flags, "--tensor-parallel-size", 2]
    with serve(bin_dir, tiny_checkpoint("Qwen3-0.6B"), *flags) as server:
        text = "".join(first_lines(24))
        assert "\x1b" not in text
        assert re.findall(r"pid \d+, (\S+):", text)[:3] == ["host", "rank0.host", "rank1.host"]
        for line in first_lines(2, "--json"):
            (engine,) = json.loads(line)["engines"]
            listed, pool = engine["pools"][1], server.pool("rank0.host")
            assert listed["limit_bytes"] == pool["limit_bytes"]
            assert listed["accounts"]["weights"] == pool["accounts"]["weights"] > 0


def test_several_models_have_a_row_each_and_one_bar(bin_dir, tiny_checkpoint):
    models = dict.fromkeys("ab", tiny_checkpoint("Qwen3-0.6B"))
    with serve_all(bin_dir, models, *CPU.flags) as server:
        complete_all(server.url, [completion([5], 1) | {"model": "b"}])
        with in_terminal(command_line(bin_dir, "ps", "--watch")) as terminal:
            frame = without_escapes(terminal.expect(FRAME)[1])
    asleep, awake = map(float, re.findall(r" cpu +- +([\d.]+) MiB\n", frame))
    assert asleep < awake
    assert frame.count("measured from outside") == 1


def test_an_interval_needs_watch(bin_dir):
    result = plimsoll(bin_dir, "ps", "--interval", 2)
    assert (result.returncode, result.stderr) == (1, "error: --interval needs --watch\n")
