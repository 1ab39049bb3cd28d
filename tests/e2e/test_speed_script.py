"""That bench/speed.py runs its rows and joins their figures. No speed is asserted."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "speed.py"


def run_script(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


def cells_by_title(text):
    rows = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
    return {row[0].strip(): [cell.strip() for cell in row[1:]] for row in rows}


@pytest.fixture
def measure(bin_dir, tiny_checkpoint, tmp_path):
    for name in ("Llama-3.1-8B-Instruct", "Qwen3.5-9B", "Qwen3-30B-A3B", "Qwen2.5-VL-7B-Instruct"):
        (tmp_path / name).symlink_to(tiny_checkpoint(name))
    flags = ["--plimsoll", bin_dir / "plimsoll", "--checkpoints", tmp_path, "--device", "cpu"]
    flags += ["--shrink", "32", "--threads", "1", "--memory-limit", "1GiB"]
    return lambda *more: run_script(*flags, *more)


def test_every_row_of_the_gpu_runs_on_the_cpu_too(measure):
    result = measure()
    assert result.returncode == 0, result.stderr
    cells = cells_by_title(result.stdout)
    assert all(cells["One stream, 2 in / 4 out, bf16 (tok/s)"])
    offline = cells["93 requests, 4 in / 4 out, bf16 (tok/s)"][0]
    assert cells["Streamed over HTTP, 93 x 4 / 4"][1] == f"{offline} offline"
    assert cells["Elastic memory, 93 x 4 / 4"][0] == offline
    median, percentile, longest, _ = map(float, cells["With a prompt of 250 every 0.5 s"])
    assert median <= percentile <= longest
    assert cells["The queue, 12x2/2 to 120x2/2"][0] == "10.0 times"
    assert "Qwen3.5-9B with random weights, 8 bits" in cells
    assert all(cells["2 callers, 16 x 16, 2 tokens out"])
    assert "published" not in result.stdout


def test_a_failed_row_loses_no_other_and_runs_join(measure, tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    failing = measure("--rows", "2048/128,start", "--max-model-len", "40", "--save", first)
    assert failing.returncode == 1
    assert failing.stderr.endswith("these rows failed: 2048/128\n")
    later = measure("--rows", "stream", "--save", second)

    joined = cells_by_title(run_script("--join", first, second).stdout)
    stream, start = list(joined)[2:]
    assert joined[stream] == cells_by_title(later.stdout)[stream]
    assert joined[start][0] == cells_by_title(failing.stdout)[start][0]
