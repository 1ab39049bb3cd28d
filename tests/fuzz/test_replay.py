"""The fuzz targets, run without libFuzzer."""

import subprocess

import pytest

from tests.fuzz.seeds import SEEDS, write_inputs


@pytest.fixture
def replay(bin_dir, tmp_path):
    def outcomes(target, inputs):
        command = [bin_dir / "fuzz_replay", target, *write_inputs(inputs, tmp_path)]
        result = subprocess.run(command, capture_output=True, timeout=60, check=False)
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return [line.decode(errors="replace") for line in result.stdout.splitlines()]

    return outcomes


@pytest.mark.parametrize("target", SEEDS)
def test_every_seed_is_accepted(replay, target):
    """A seed that is refused leaves the fuzzer at the door."""
    seeds = list(SEEDS[target]())
    assert replay(target, seeds) == ["accepted"] * len(seeds)
