"""Bad flags and bad checkpoints stop the start with an error that names them."""

import re
import shutil
import socket

import pytest

from tests.harness.checkpoints import edited_copy
from tests.harness.server import plimsoll


def assert_refused(result, *names):
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    _, found, message = result.stderr.partition("error: ")
    assert found
    for name in names:
        assert name in message


def test_version_and_help(bin_dir):
    assert re.fullmatch(r"plimsoll \d+\.\d+\.\d+\n", plimsoll(bin_dir, "--version").stdout)
    for command in ("serve", "run", "plan", "bench"):
        assert command in plimsoll(bin_dir).stdout
        result = plimsoll(bin_dir, command, "--help")
        assert result.returncode == 0
        assert "--memory-limit" in result.stdout


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("launch", ["launch"]),
        ("serve", ["MODEL"]),
        ("serve model --colour", ["--colour", "plimsoll serve --help"]),
        ("serve model model", ["two models", "--served-model-name"]),
        ("serve model other --served-model-name one", ["one name for each of the 2"]),
        ("serve model other --reserve", ["--reserve", "several"]),
        ("serve model -q bitsandbytes", ["--quantization", "bitsandbytes"]),
        ("serve model --sleep-after soon", ["--sleep-after", "soon"]),
        ("serve model --shutdown-timeout -1", ["--shutdown-timeout", "-1"]),
        ("stop --timeout never", ["--timeout", "never"]),
        ("serve model --port", ["--port"]),
        ("serve model --port 65536", ["--port", "65535"]),
        ("serve model --device tpu", ["--device", "tpu"]),
        ("serve model --memory-limit lots", ["--memory-limit", "lots"]),
        ("serve model --memory-limit 17", ["--memory-limit", "17 B"]),
        ("serve model --gpu-memory-utilization 90", ["--gpu-memory-utilization", "90"]),
        ("serve model --idle-release nan", ["--idle-release", "nan"]),
        ("serve model --max-model-len 1.5", ["--max-model-len", "1.5"]),
        ("serve model --max_model_len 99999999999", ["--max-model-len", "99999999999"]),
        ("serve model --threads 0", ["--threads"]),
        ("serve model --seed -1", ["--seed"]),
        ("serve model --fit maybe", ["--fit", "maybe"]),
        ("serve model --chat-template absent.jinja", ["--chat-template", "absent.jinja"]),
        ("run model --temperature -1", ["--temperature"]),
        ("bench model --num-prompts 0", ["--num-prompts"]),
        ("plan model --gpu H100 --device cpu", ["--gpu", "--device cpu"]),
        ("plan /no/such/folder", ["/no/such/folder"]),
    ],
)
def test_bad_command_line(bin_dir, line, names):
    assert_refused(plimsoll(bin_dir, *line.split(), env={"HF_HUB_OFFLINE": "1"}), *names)


@pytest.fixture
def sharded(tiny_checkpoint):
    return tiny_checkpoint("Llama-3.1-8B-Instruct", max_shard_size="4MB")


def start(bin_dir, model, *flags):
    return plimsoll(bin_dir, "serve", model, "--device", "cpu", "--port", 0, *flags)


def test_missing_shard(bin_dir, sharded, tmp_path):
    model = edited_copy(sharded, tmp_path / "model")
    shard = sorted(model.glob("*.safetensors"))[1]
    shard.unlink()
    assert_refused(start(bin_dir, model), shard.name)


def test_truncated_shard(bin_dir, sharded, tmp_path):
    model = edited_copy(sharded, tmp_path / "model")
    shard = sorted(model.glob("*.safetensors"))[2]
    shard.unlink()
    shard.write_bytes((sharded / shard.name).read_bytes()[:-100])
    assert_refused(start(bin_dir, model), shard.name)


def test_unfilled_weight(bin_dir, tiny_checkpoint, tmp_path):
    tied = tiny_checkpoint("Qwen3-0.6B")
    model = edited_copy(tied, tmp_path / "model", lambda c: c.update(tie_word_embeddings=False))
    assert_refused(start(bin_dir, model), "lm_head.weight")


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"architectures": ["OwlForCausalLM"], "model_type": "owl"}, ["OwlForCausalLM"]),
        ({"intermediate_size": 1024}, ["mlp", "768", "1024"]),
        ({"hidden_size": "wide"}, ["config.json", "hidden_size"]),
        ({"rope_scaling": {"rope_type": "spiral"}}, ["spiral"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_bad_config(bin_dir, sharded, tmp_path, fields, names):
    model = edited_copy(sharded, tmp_path / "model", lambda config: config.update(fields))
    assert_refused(start(bin_dir, model), *names)


def test_model_that_does_not_fit_is_refused_before_its_weights_are_read(bin_dir, sharded, tmp_path):
    shutil.copy(sharded / "config.json", tmp_path)
    assert_refused(start(bin_dir, tmp_path, "--memory-limit", "24MiB"), "does not fit", "24 MiB")


def test_busy_port_is_reported_before_the_model_is_looked_at(bin_dir):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert_refused(start(bin_dir, "/no/such/folder", "--port", port), str(port))
