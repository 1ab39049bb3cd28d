import os
import re

import pytest

from tests.cli.pseudo_terminal import in_terminal
from tests.harness.devices import CPU
from tests.harness.server import plimsoll, serve
from tests.harness.system_packages import require_program

OLLAMA_MANIFEST = "hub/store/manifests/registry.ollama.ai/library/small/1b"

# What is typed before Tab, and the line that results.
LINES = [
    ("pl", "plan"),
    ("serve m --memory-l", "serve m --memory-limit"),
    ("serve m --no-enable-pre", "serve m --no-enable-prefix-caching"),
    ("serve m --device cu", "serve m --device cuda"),
    ("serve m --device=cu", "serve m --device=cuda"),
    ("run m -q f", "run m -q fp8"),
    ("run Owner/", "run Owner/Cached-7B"),
    ("serve first Owner/", "serve first Owner/Cached-7B"),
    ("run ollama:s", "run ollama:small:1b"),
    ("run some", "run some-folder/"),
    ("run m --config fl", "run m --config flags.yaml"),
    ("run m --config=fl", "run m --config=flags.yaml"),
    ("serve --model-repository s", "serve --model-repository some-folder/"),
    ("serve m --port fl", "serve m --port fl"),
    ("completion z", "completion zsh"),
    ("stop tiny:", "stop tiny:latest"),
]

# How each is started, and what makes Ctrl+T print the line and empty it.
SHELLS = {
    "bash": (
        ["--norc", "--noprofile"],
        "source <(plimsoll completion bash); "
        """bind -x '"\\C-t": printf "<<%s>>\\n" "$READLINE_LINE"; READLINE_LINE='""",
    ),
    "zsh": (
        ["--no-rcs"],
        "autoload compinit; compinit -D -u; source <(plimsoll completion zsh); bindkey -e; "
        """f() { printf '<<%s>>\\n' "$BUFFER"; BUFFER= }; zle -N f; """
        "bindkey '^T' f; unsetopt auto_remove_slash",
    ),
    "fish": (
        ["--no-config", "--private"],
        "plimsoll completion fish | source; "
        """bind \\ct 'printf "<<%s>>\\n" (commandline); commandline ""'""",
    ),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name in ("hub/models--Owner--Cached-7B", "hub/datasets--Owner--Other", "some-folder"):
        (folder / name).mkdir(parents=True)
    (folder / OLLAMA_MANIFEST).parent.mkdir(parents=True)
    for name in ("flags.yaml", "s.txt", OLLAMA_MANIFEST):
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def env(bin_dir, home):
    return {
        "HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "OLLAMA_MODELS": str(home / "hub/store"),
        "PATH": f"{bin_dir}:{os.environ['PATH']}",
        "PLIMSOLL_NAMESPACE": str(home),
    }


@pytest.fixture(scope="module")
def server(bin_dir, tiny_checkpoint, env, tmp_path_factory):
    """Of a model whose name has a colon, at which bash breaks words."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "tiny:latest").symlink_to(tiny_checkpoint("Qwen3-0.6B"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with serve(bin_dir, "tiny:latest", *CPU.flags, env=env) as running:
            yield running


def suggestions(bin_dir, env, *words):
    result = plimsoll(bin_dir, "__complete", *words, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return [line.partition("\t")[0] for line in result.stdout.splitlines()[1:]]


def test_every_command_and_flag_of_the_help_is_offered(bin_dir, env):
    listing = plimsoll(bin_dir, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert suggestions(bin_dir, env, "") == commands
    assert "serve" in commands
    for command in commands:
        text = plimsoll(bin_dir, command, "--help").stdout
        flags = re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)
        assert suggestions(bin_dir, env, command, "--") == [*flags, "--help"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["serve", "--activation_d", ""], ["bfloat16", "fp8"]),
        (["serve", "--allow-grpc="], ["--allow-grpc=true", "--allow-grpc=false"]),
        (["plan", "--json", ""], ["Owner/Cached-7B", "ollama:small:1b"]),
        (["run", "model", ""], []),
        (["run", "--", "--"], []),
        (["serve", "--no-such-flag", ""], []),
        (["launch", ""], []),
    ],
)
def test_a_word_is_read_as_the_parser_reads_it(bin_dir, env, words, expected):
    assert suggestions(bin_dir, env, *words) == expected


def test_stop_is_offered_what_runs(bin_dir, env, server):
    assert suggestions(bin_dir, env, "stop", "") == [str(server.port), "tiny:latest"]


@pytest.mark.parametrize("words", [[], ["csh"]])
def test_another_shell_is_told_which_there_are(bin_dir, words):
    result = plimsoll(bin_dir, "completion", *words)
    assert (result.returncode, result.stdout) == (1, "")
    assert "bash, zsh or fish" in result.stderr


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
def test_tab_completes_in_the_real_shell(shell, env, home):
    flags, setup = SHELLS[shell]
    command = [require_program(shell), *flags, "-i"]
    with in_terminal(command, columns=500, env=env, cwd=home) as terminal:
        terminal.type(f"{setup}; echo set''up\n")
        terminal.expect("setup\n")
        completed = []
        for typed, _ in LINES:
            terminal.type(f"plimsoll {typed}\t\x14")
            completed.append((typed, terminal.expect("<<plimsoll (.*?)>>")[1].rstrip()))
    assert completed == LINES
