"""Files as editors save them and sizes as people type them work, or the message names the cause."""

import json
import shutil

import pytest

from tests.harness.images import QWEN25, picture
from tests.harness.repository import config_text, pipeline_source, write_repository
from tests.harness.server import GIB, plan, plimsoll, serve
from tests.server.wire import ask, error_of

TEXT_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
]
ODD_NAME = "мои модели (模型) #1 %20 e\u0301"
BODY = '{\n "messages": [{"role": "user", "content": "Grüße"}]\n}\n'
ANSWER = ("--device", "cpu", "--max-tokens", 12, "--temperature", 0, "--max-model-len", 256)


def as_on_windows(text):
    return ("\ufeff" + text.replace("\n", "\r\n")).encode()


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / ODD_NAME)


@pytest.fixture(scope="module")
def server(bin_dir, model):
    with serve(bin_dir, model, "--device", "cpu") as server:
        yield server


def answer(bin_dir, *words, **options):
    result = plimsoll(bin_dir, "run", *words, *ANSWER, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def error(bin_dir, *words):
    result = plimsoll(bin_dir, *words)
    assert result.returncode == 1, result.stderr
    return result.stderr.partition("error: ")[2]


def test_a_model_saved_on_windows_under_any_name_answers_the_same(bin_dir, model, copy):
    for name in TEXT_FILES:
        (copy / name).write_bytes(as_on_windows((model / name).read_text()))
    expected = answer(bin_dir, model, "Hi")
    assert answer(bin_dir, copy, "Hi", env={"LC_ALL": "C"}) == expected
    assert answer(bin_dir, model, "Hi", "--chat-template", copy / "chat_template.jinja") == expected
    assert answer(bin_dir, model, stdin="\ufeffHi\r\n") == expected


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
@pytest.mark.parametrize("name", TEXT_FILES)
def test_a_file_in_another_encoding_is_named(bin_dir, copy, name, encoding):
    text = (copy / name).read_text().replace("e", "é", 1)
    (copy / name).write_bytes(text.encode(encoding, errors="replace"))
    message = error(bin_dir, "serve", copy, "--device", "cpu", "--port", 0)
    assert str(copy / name) in message
    assert "save it as UTF-8" in message or "convert it to UTF-8" in message


def test_an_empty_template_is_named(bin_dir, copy):
    (copy / "chat_template.jinja").write_text("")
    assert "chat_template.jinja is empty" in plimsoll(bin_dir, "run", copy, "Hi", *ANSWER).stderr


def test_a_request_saved_on_windows_is_the_same_request(server):
    response = ask(server, "/tokenize", as_on_windows(BODY))
    assert json.loads(response.data) == server.request("/tokenize", json.loads(BODY))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (BODY.encode("utf-16"), "UTF-16"),
        (("\ufeff" + BODY).encode("utf-16-be"), "UTF-16"),
        (BODY.encode("cp1252"), "save it as UTF-8"),
        (BODY.replace('"role"', "“role”").encode(), "curly quote"),
        (BODY.replace(": ", ":\xa0").encode(), "no-break space"),
        (BODY.replace('"', "'").encode(), "double quotes"),
        (BODY.replace("]", "],").encode(), "no comma"),
        (BODY.replace("]", ",]").encode(), "no comma"),
        (BODY.replace("]", "] // a chat").encode(), "no comments"),
        (b"", "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_in_json_is_named(server, body, cause):
    assert cause in error_of(ask(server, "/tokenize", body), 400)["message"]


def test_paths_that_pass_through_no_shell_may_start_at_home(bin_dir, model, copy, tmp_path):
    lines = f'model: "~/{ODD_NAME}"\nchat-template: "$HOME/{ODD_NAME}/chat_template.jinja"\n'
    (tmp_path / "flags.yaml").write_bytes(as_on_windows(lines))
    env = {"HOME": str(tmp_path)}
    at_home = answer(bin_dir, "--config=~/flags.yaml", stdin="Hi", env=env)
    assert at_home == answer(bin_dir, model, "Hi")


def test_every_image_that_is_named_is_read(bin_dir, tiny_checkpoint, tmp_path):
    files = [tmp_path / f"{ODD_NAME} {seed}.png" for seed in range(3)]
    for seed, file in enumerate(files):
        picture(56, 56, seed).save(file)
    first, second = (
        answer(bin_dir, tiny_checkpoint(QWEN25), "Hi", "--image", file, "--image", files[2])
        for file in files[:2]
    )
    assert first != second


def test_a_repository_saved_on_windows_under_any_name_plans_the_same(bin_dir, tmp_path):
    plain, odd = write_repository(tmp_path / "plain"), write_repository(tmp_path / ODD_NAME)
    (odd / "dali/config.pbtxt").write_bytes(as_on_windows(f"# {ODD_NAME}\n{config_text()}"))
    (odd / "dali/1/dali.py").write_bytes(as_on_windows(f"# {ODD_NAME}\n{pipeline_source()}"))
    first, second = (
        plan(bin_dir, f"--model-repository={folder}", "--device", "cpu", env={"LC_ALL": "C"})
        for folder in (plain, odd)
    )
    assert first["models"] == second["models"]

    (odd / "dali/config.pbtxt").write_text(config_text().replace("size: 8", "size:\xa08"))
    message = error(bin_dir, "plan", "--model-repository", odd)
    assert "config.pbtxt:3: a character is not ASCII: look for a no-break space" in message


@pytest.mark.parametrize("place", ["flag", "file"])
def test_sizes(bin_dir, model, tmp_path, place):
    def flags(name, value):
        (tmp_path / "flags.yaml").write_text(f"{name}: {value}\n")
        given = (f"--{name}", value) if place == "flag" else ("--config", tmp_path / "flags.yaml")
        return (model, "--gpu", "H100", *given)

    def planned(name, value, key="limit_bytes"):
        return plan(bin_dir, *flags(name, value))[key]

    assert planned("memory-limit", "16GB") == 16 * 10**9
    assert planned("memory-limit", "16g") == 16 * GIB
    assert planned("memory-limit", "14.5 GiB") == 14.5 * GIB
    assert planned("gpu-memory-utilization", "50%") == planned("gpu-memory-utilization", 0.5)
    offloaded = [planned("cpu-offload-gb", size, "host_layer_bytes") for size in (1 / 1024, "1MiB")]
    assert offloaded[0] == offloaded[1] > 0
    for name, value, cause in [
        ("memory-limit", "50%", "a share of the GPU with --gpu-memory-utilization"),
        ("memory-limit", "1,5G", "a comma"),
        ("memory-limit", "16", "with its unit"),
        ("gpu-memory-utilization", "50", "from 0.1% to 100%"),
        ("cpu-offload-gb", "lots", "is not a size"),
    ]:
        message = error(bin_dir, "plan", *flags(name, value))
        assert f"{name}: '{value}'" in message
        assert cause in message
