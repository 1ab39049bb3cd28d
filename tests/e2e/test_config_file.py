"""--config FILE.yaml"""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness.server import plimsoll

CONFIG = Path(__file__).resolve().parents[2] / "tools/configs/Qwen2.5-7B-Instruct.json"
YARN = """\
# A comment, with ü
served-model-name: [a, b]
max_num_seqs: 7
enforce-eager: true
enable-lora: no
quantization: null
fit: off
allowed-origins: ["http://a"]
hf-overrides:
  rope_scaling: {rope_type: yarn, factor: 2.0}
"""


@pytest.fixture
def plan(bin_dir, tmp_path):
    shutil.copy(CONFIG, tmp_path / "config.json")

    def run(content, *flags, model=(tmp_path,)):
        file = tmp_path / "flags.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return plimsoll(
            bin_dir, "plan", *model, "--gpu", "H100", "--json", *flags, "--config", file
        )

    return run


def settings_of(result):
    assert result.returncode == 0, result.stderr
    planned = json.loads(result.stdout)
    return planned["max_model_len"], planned["max_num_seqs"]


@pytest.mark.parametrize(
    "content",
    [
        YARN,
        "\ufeff" + YARN.replace("\n", "\r\n"),
        YARN.encode("utf-16"),
        f"---\n{YARN}...\n---\n",
        '{"max-num-seqs": 7, "hf-overrides": {"max_position_embeddings": 65536}}',
        "--max-num-seqs: '7'\nhf-overrides: '{\"max_position_embeddings\": 65536}'",
        "max-num-seqs: [7]\nhf-overrides.max_position_embeddings: 65_536\nmax-model-len: 65_536",
        "<<: {max-num-seqs: &n 7, rope-scaling: {}}\nseed: *n\n"
        "rope-scaling: {type: yarn, factor: 2}",
    ],
    ids=["plain", "windows", "utf-16", "marks", "json", "quoted", "dotted", "merged"],
)
def test_ways_to_write_it(plan, content):
    result = plan(content)
    assert (settings_of(result), result.stderr) == ((65536, 7), "")


def test_the_command_line_wins(plan):
    content = "max-model-len: 1K\nmax-num-seqs: 7\ntensor-parallel-size: 4\nmodel: /no/such/folder"
    assert settings_of(plan(content, "--max-model-len", "auto", "-tp", 1)) == (32768, 7)


def test_it_can_name_the_model(plan, tmp_path):
    assert settings_of(plan(f"model: {tmp_path}\nmax-num-seqs: 3", model=())) == (32768, 3)


def test_an_empty_file_sets_nothing(plan):
    assert settings_of(plan("# nothing\n", "--max-num-seqs", 3)) == (32768, 3)


def test_a_repeated_key_is_warned_of(plan):
    result = plan("max-num-seqs: 7\nmax_num_seqs: 5")
    assert settings_of(result) == (32768, 5)
    assert "line 2: max_num_seqs replaces the value on line 1" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ngpu-memory-utilisation: 0.5", "did you mean --gpu-memory-utilization?"),
        ("seed: 1\nport: many", "line 2: port: 'many' is not a whole number"),
        ("gpu-memory-utilization: 0,9", "line 1: gpu-memory-utilization: '0,9'"),
        ("node_rank: 2", "line 1: node_rank: --node-rank 2 is not"),
        ("device-ids: [0, -1]", "line 1: device-ids: '-1'"),
        ("enforce-eager: perhaps", "line 1: enforce-eager: 'perhaps' is not true or false"),
        ("port: [1, 2]", "port: it takes one value"),
        ("port: {a: 1}", "port: it takes a plain value"),
        ("api-key:", "api-key: the list is empty"),
        ("config: other.yaml", "cannot name another"),
        ("api-key:secret", "a colon, a space and a value"),
        ("seed: 1\n\tapi-key: secret", "line 2: this is not valid YAML"),
        ("hf-overrides:\n\ta: 1", "spaces, not tabs"),
        ("seed:\xa01\nport: 1", "no-break space"),
        ("seed: 1\n---\nseed: 2", "line 3: a second document"),
        ("seed: 1 # ü".encode("latin-1"), "save it as UTF-8"),
        ("hf-overrides: &a {b: *a}", "nest too deeply"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
            "too many",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_name_the_file_and_the_place(plan, content, message):
    result = plan(content)
    assert result.returncode == 1
    assert "flags.yaml" in result.stderr
    assert message in result.stderr
    assert "secret" not in result.stderr


def test_a_missing_file_is_named(bin_dir):
    assert "/no/such.yaml" in plimsoll(bin_dir, "serve", "a", "--config", "/no/such.yaml").stderr
