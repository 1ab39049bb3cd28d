import contextlib
import json
import os
import pwd
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion
from tests.harness.server import command_line, plimsoll, ps, serve, start, wait_until
from tests.harness.watcher import held_bytes
from tests.server.wire import Stream, ask, begin, control, error_of, finish

SHORT = completion([5, 6, 7, 8], 8)
ENDLESS = completion([5], 30000, n=4)


@pytest.fixture(autouse=True)
def own_namespace(monkeypatch, tmp_path):
    monkeypatch.setenv("PLIMSOLL_NAMESPACE", str(tmp_path))


@pytest.fixture
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


def refusal(bin_dir, *arguments):
    result = plimsoll(bin_dir, *arguments)
    assert result.returncode == 1, result.stdout
    return result.stderr


def assert_stops(bin_dir, arguments, *servers):
    result = plimsoll(bin_dir, "stop", *arguments)
    assert result.returncode == 0, result.stderr
    for server in servers:
        assert server.process.poll() == 0
        assert f"on port {server.port} (pid {server.pid})" in result.stdout


def socket_names(pid):
    return set(re.findall(rf"@(plimsoll/\S+/{pid}\.\d+)", Path("/proc/net/unix").read_text()))


@contextlib.contextmanager
def background(bin_dir, *arguments):
    line = command_line(bin_dir, *arguments)
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_ps_shows_a_server_and_its_state(bin_dir, model, device):
    assert "No engine" in plimsoll(bin_dir, "ps").stdout
    with serve(bin_dir, model, *device.flags, env=device.env) as server:
        listing = ps(bin_dir)
        (engine,) = listing["engines"]
        assert (engine["pid"], engine["model"]) == (server.pid, str(model))
        assert (engine["port"], engine["url"], engine["state"]) == (server.port, server.url, "idle")
        assert re.fullmatch("cpu" if device == CPU else r"gpu\d+", engine["device"])
        memory = "host_bytes" if device == CPU else "device_bytes"
        assert engine[memory] >= held_bytes(device.name, server.pid) > 0
        for gpu in listing["gpus"]:
            assert server.pid not in [holder["pid"] for holder in gpu["other_holders"]]
        row = plimsoll(bin_dir, "ps").stdout.splitlines()[1].split()
        assert row[:5] == [str(engine[key]) for key in ("pid", "model", "port", "state", "device")]
        assert ps(bin_dir, {"PLIMSOLL_NAMESPACE": f"beside {server.pid}"})["engines"] == []

        control(server, "/sleep")
        (asleep,) = ps(bin_dir)["engines"]
        assert (asleep["state"], asleep["device_bytes"]) == ("asleep", 0)
        assert asleep[memory] < engine[memory]
        assert_stops(bin_dir, [], server)
        assert held_bytes(device.name, server.pid) == 0
    assert ps(bin_dir)["engines"] == []


def test_stop_chooses_by_port_or_model_and_never_guesses(bin_dir, model, tiny_checkpoint):
    assert "no server" in refusal(bin_dir, "stop")
    assert_stops(bin_dir, ["--all"])
    other = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(serve(bin_dir, one, *CPU.flags)) for one in (other, *[model] * 3)
        ]
        for arguments, listed in [([], servers), ([model], servers[1:]), (["absent"], servers)]:
            ports = re.findall(r"`plimsoll stop (\d+)`", refusal(bin_dir, "stop", *arguments))
            assert sorted(map(int, ports)) == sorted(server.port for server in listed)
        busy = refusal(bin_dir, "serve", model, *CPU.flags, "--port", servers[0].port)
        assert f"your own server of {other} (pid {servers[0].pid}" in busy
        assert_stops(bin_dir, [f"{other}/"], servers[0])
        assert_stops(bin_dir, [servers[1].port], servers[1])
        assert len(ps(bin_dir)["engines"]) == 2
        assert_stops(bin_dir, ["--all"], *servers[2:])


def test_stop_leaves_what_is_not_a_server(bin_dir, model):
    with background(bin_dir, "run", model, *CPU.flags) as chat:
        (engine,) = wait_until(lambda: ps(bin_dir)["engines"], 60, lambda: "it is not listed")
        assert (engine["pid"], engine["port"]) == (chat.pid, None)
        for arguments in ([], [model]):
            assert f"`kill {chat.pid}`" in refusal(bin_dir, "stop", *arguments)
        assert_stops(bin_dir, ["--all"])
        assert chat.poll() is None


def test_a_frozen_server_is_shown_as_not_answering(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags) as server:
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)
        (engine,) = ps(bin_dir)["engines"]
        assert (engine["pid"], engine["state"]) == (server.pid, "not answering")
        assert f"kill -CONT {server.pid}" in refusal(bin_dir, "stop")
        server.process.send_signal(signal.SIGCONT)
        assert ask(server, "/health").status == 200


@pytest.mark.parametrize("how", ["stop", "SIGTERM"])
def test_draining_finishes_open_requests_and_refuses_new_ones(bin_dir, model, how):
    with serve(bin_dir, model, *CPU.flags, "--shutdown-timeout", 600) as server:
        lasting = Stream(server, ENDLESS)
        stream = Stream(server, completion([6], 300))
        if how == "stop":
            assert "goes on stopping" in refusal(bin_dir, "stop", "--timeout", 0)
        else:
            server.process.terminate()
        wait_until(lambda: ask(server, "/health").status == 503, 30, lambda: "it is still healthy")
        assert "shutting down" in error_of(ask(server, "/v1/completions", SHORT), 503)["message"]
        with background(bin_dir, "stop") as stop:
            assert len(stream.tokens()) == 300
            with pytest.raises(subprocess.TimeoutExpired):
                stop.wait(timeout=0.5)
            lasting.close()
            assert stop.wait(timeout=60) == 0
        assert server.process.poll() == 0


def test_requests_that_outlast_the_shutdown_timeout_get_an_error(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags, "--shutdown-timeout", 0.2) as server:
        whole = begin(server, "/v1/completions", ENDLESS)
        wait_until(server.sequences, 30, server.memory)
        assert_stops(bin_dir, [], server)
        assert "shutting down" in error_of(finish(whole), 503)["message"]


@pytest.mark.parametrize("level", [0, 1])
def test_draining_finishes_what_a_sleep_has_kept(bin_dir, model, level):
    with serve(bin_dir, model, *CPU.flags) as server:
        kept = begin(server, "/v1/completions", completion([6], 500))
        wait_until(server.sequences, 30, server.memory)
        control(server, f"/sleep?level={level}&mode=keep")
        assert server.sequences() == 1
        server.process.terminate()
        assert json.loads(finish(kept).data)["usage"]["completion_tokens"] == 500


@pytest.mark.parametrize("then", ["stop", "sleep"])
def test_what_a_pause_holds_back_finishes_before_a_stop_or_a_sleep(bin_dir, model, then):
    with serve(bin_dir, model, *CPU.flags, "--sleep-after", 0.1) as server:
        server.wait_for_state("asleep")
        control(server, "/sleep?level=0")
        held = begin(server, "/v1/completions", SHORT)
        wait_until(lambda: server.sequences() == 1, 30, server.memory)
        if then == "stop":
            server.process.terminate()
        else:
            control(server, "/sleep?mode=wait")
            assert (server.state(), server.sequences()) == ("asleep", 0)
        assert json.loads(finish(held).data)["usage"]["completion_tokens"] == 8


# Speaks to a socket as the given user, and prints the answer.
CALLER = """
import contextlib, os, socket, sys
uid, name, request = sys.argv[1:]
os.setuid(int(uid))
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
    connection.connect(b"\\0" + name.encode())
    with contextlib.suppress(ConnectionError):
        connection.send(request.encode())
        print(connection.recv(8192).decode(), end="")
"""

# Listens under a name as the given user, and answers one caller as a server would.
IMITATOR = """
import contextlib, os, socket, sys
uid, name = sys.argv[1:]
os.setuid(int(uid))
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
    listener.bind(b"\\0" + name.encode())
    listener.listen()
    print(flush=True)
    with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
        connection.recv(8192)
        connection.send(b"model=imitation\\nstate=idle\\n")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a client as another user")
def test_another_user_is_neither_answered_nor_believed(bin_dir, model):
    nobody = pwd.getpwnam("nobody").pw_uid
    with serve(bin_dir, model, *CPU.flags) as server:
        (name,) = socket_names(server.pid)

        def call(uid, request):
            line = [sys.executable, "-c", CALLER, str(uid), name, request]
            return subprocess.check_output(line, text=True, timeout=60)

        assert str(model) in call(0, "describe")
        assert call(nobody, "describe") == call(nobody, "stop") == ""
        assert ask(server, "/health").status == 200

        for uid, models in [(0, {str(model), "imitation"}), (nobody, {str(model)})]:
            line = [sys.executable, "-c", IMITATOR, str(uid), f"{name}1"]
            with subprocess.Popen(line, stdout=subprocess.PIPE) as imitator:
                imitator.stdout.readline()
                listed = {engine["model"] for engine in ps(bin_dir)["engines"]}
                imitator.kill()
            assert listed == models


def open_files(process):
    paths = [entry.resolve() for entry in (process / "fd").iterdir()]
    return {path for path in paths if path.is_file() and path.parts[1] not in ("proc", "sys")}


def children_of(pid):
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text(errors="replace"):
                children.append(status.parent.name)
    return children


def test_kill_9_leaves_nothing_and_the_next_start_works(bin_dir, model, device, tmp_path):
    folders = ("HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_STATE_HOME")
    # The driver's own cache of compiled kernels is meant to last.
    env = device.env | dict.fromkeys(folders, str(tmp_path)) | {"CUDA_CACHE_DISABLE": "1"}
    with start(bin_dir, model, *device.flags, env=env) as server:
        server.wait_until_serving()
        before = complete_all(server.url, [SHORT])
        stream = Stream(server, ENDLESS)
        process = Path(f"/proc/{server.pid}")
        assert held_bytes(device.name, server.pid) > 0
        assert socket_names(server.pid)
        assert children_of(server.pid) == []
        assert {file for file in open_files(process) if file.suffix != ".log"} <= set(
            model.iterdir()
        )
        server.stop(signal.SIGKILL)
        stream.close()

    assert not process.exists()
    assert not socket_names(server.pid)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
    assert ps(bin_dir)["engines"] == []
    wait_until(lambda: held_bytes(device.name, server.pid) == 0, 5, lambda: "it still holds memory")
    with serve(bin_dir, model, *device.flags, "--port", server.port, env=env) as again:
        assert again.url == server.url
        assert complete_all(again.url, [SHORT]) == before
