import fcntl
import json
import os
import pty
import signal
import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest
from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, scan_cache_dir
from huggingface_hub import try_to_load_from_cache as load_from_cache

from tests.checkpoint.downloads import FILES, INDEX, SHARD, SHARDS, contents, ranges, spoil
from tests.checkpoint.mock_hub import REPO, MockHub, etag_of
from tests.harness.server import wait_until


def test_files_come_in_stages(probe):
    assert contents(probe.fetch("config")).keys() == {"config.json"}
    assert contents(probe.fetch("text")).keys() == FILES.keys() - {INDEX, *SHARDS}
    assert contents(probe.fetch()) == FILES


def test_a_template_for_tools_comes_with_the_text_files(probe, hub):
    name = "additional_chat_templates/tool_use.jinja"
    hub.publish(FILES | {name: b"{{ tools }}"})
    assert (probe.fetch("text") / name).read_bytes() == b"{{ tools }}"
    assert load_from_cache(REPO, name, probe.cache) == str(probe.fetch("text") / name)


def test_huggingface_hub_reads_our_cache(probe, hub):
    folder = probe.fetch()
    for name in FILES:
        path = hf_hub_download(REPO, name, cache_dir=probe.cache, local_files_only=True)
        assert Path(path) == folder / name
        assert os.readlink(path) == f"../../blobs/{etag_of(name, FILES[name])}"
    assert load_from_cache(REPO, "chat_template.json", probe.cache) is _CACHED_NO_EXIST
    scan = scan_cache_dir(probe.cache)
    assert not scan.warnings
    assert [repo.refs["main"].commit_hash for repo in scan.repos] == [hub.refs["main"]]


def test_we_read_the_cache_of_huggingface_hub(probe, hub):
    for name in FILES:
        hf_hub_download(REPO, name, cache_dir=probe.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert contents(probe.fetch(HF_HUB_OFFLINE="1")) == FILES
    assert (probe.log, hub.requests) == ("", [])
    probe.fetch()
    assert {request.method for request in hub.requests} == {"HEAD"}


def test_a_cached_model_takes_one_request_or_none_if_pinned(probe, hub):
    folder = probe.fetch()
    hub.requests.clear()
    assert probe.fetch("weights", hub.refs["main"]) == folder
    assert not hub.requests
    assert probe.fetch() == folder
    assert len(hub.requests) == 1


@pytest.mark.parametrize("trouble", ["down", "silent", "failing"])
def test_a_cached_model_starts_without_the_hub(probe, hub, trouble):
    folder = probe.fetch()
    if trouble == "down":
        hub.stop()
    elif trouble == "silent":
        hub.tamper = lambda request, reply: hub.released.wait()
    else:
        spoil(hub, "config.json", "hub", "HEAD", status=503)
    assert probe.fetch(HF_HUB_ETAG_TIMEOUT="0.5") == folder
    assert probe.log.count("warning: using the cached copy of acme/tiny") == 1


def test_offline_mode_names_what_is_missing(probe):
    assert "unset HF_HUB_OFFLINE" in probe.error(HF_HUB_OFFLINE="true")
    probe.fetch("config")
    assert "has no tokenizer.json" in probe.error(HF_HUB_OFFLINE="1")
    probe.fetch("text")
    assert "has no model.safetensors" in probe.error(HF_HUB_OFFLINE="1")
    (probe.fetch() / SHARD).unlink()
    assert f"has no {SHARD}" in probe.error(HF_HUB_OFFLINE="1")


def test_all_files_come_from_one_commit(probe, hub):
    newer = hub.publish(FILES | {"tokenizer.json": b"new", SHARD: b"new"}, ref="next")
    hub.tamper = lambda request, reply: hub.refs.update(main=newer)
    assert contents(probe.fetch()) == FILES


def test_a_new_commit_shares_blobs_and_takes_over_only_when_whole(probe, hub):
    old = probe.fetch()
    hub.publish(FILES | {SHARD: b"new"})
    new = probe.fetch("text")
    assert probe.fetch(HF_HUB_OFFLINE="1") == old != new
    assert contents(probe.fetch()) == FILES | {SHARD: b"new"}
    assert len(hub.downloads(SHARDS[1])) == 1
    assert probe.fetch(HF_HUB_OFFLINE="1") == new


def test_an_index_of_absent_shards_gives_way_to_one_file(probe, hub):
    files = {"config.json": b"{}", INDEX: FILES[INDEX], "model.safetensors": b"weights"}
    hub.publish(files)
    assert contents(probe.fetch("weights")) == files
    assert contents(probe.fetch("weights", HF_HUB_OFFLINE="1")) == files


def test_an_unsharded_model_on_a_pull_request_of_a_renamed_repository(probe, hub):
    files = {"config.json": b"{}", "model.safetensors": b"weights"}
    hub.publish(files, ref="refs/pr/1")
    assert contents(probe.fetch("weights", "refs/pr/1", model="acme/old-name")) == files
    assert (probe.cache / "models--acme--old-name/refs/refs/pr/1").is_file()


@pytest.mark.parametrize(
    ("arguments", "variables", "cache"),
    [
        ((), {"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ((), {"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ((), {"HF_HOME": "h", "HF_HUB_CACHE": "$HOME/c"}, "c"),
        (("main", "d"), {"HF_HUB_CACHE": "c"}, "d"),
    ],
)
def test_the_cache_is_where_the_settings_say(probe, arguments, variables, cache):
    assert probe.fetch("config", *arguments, **variables).parents[2] == probe.home / cache


@pytest.mark.parametrize(("variables", "token"), [({}, "saved"), ({"HF_TOKEN": "set"}, "set")])
def test_the_token_goes_to_the_hub_alone(probe, hub, variables, token):
    probe.cache.mkdir(parents=True)
    (probe.cache.parent / "token").write_text("\ufeffsaved\r\n")
    probe.fetch(model="acme/old-name", **variables)
    seen = {(request.host, request.headers.get("Authorization")) for request in hub.requests}
    assert seen == {("hub", f"Bearer {token}"), ("storage", None)}


def test_a_proxy_is_used(probe, hub):
    with_proxy = MockHub()  # a proxy is sent whole addresses, which a mock hub takes too
    with_proxy.publish({"config.json": b'{"proxied": 1}'})
    try:
        folder = probe.fetch("config", http_proxy=with_proxy.url)
    finally:
        with_proxy.stop()
    assert (contents(folder), hub.requests) == ({"config.json": b'{"proxied": 1}'}, [])


def test_tls_needs_a_trusted_certificate_and_is_never_left(probe, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out trusted.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "trusted.pem", tmp_path / "key.pem")
    secure = MockHub(tls)
    secure.publish(FILES)
    probe.environment["HF_ENDPOINT"] = secure.url
    try:
        assert "set SSL_CERT_FILE" in probe.error()
        assert (probe.fetch("config", CURL_CA_BUNDLE="trusted.pem") / "config.json").is_file()
        assert "unsafe address" in probe.error(SSL_CERT_FILE="trusted.pem")  # plain storage
    finally:
        secure.stop()


@pytest.mark.parametrize(
    ("fault", "second_range"),
    [
        ({"cut_at": 1000}, "bytes=1000-"),
        ({"stall_at": 1000}, "bytes=1000-"),
        ({"body": FILES[SHARD][:1000]}, "bytes=1000-"),
        ({"status": 503}, None),
        ({"body": bytes(300_000)}, None),
    ],
)
def test_a_download_survives_a_fault(probe, hub, fault, second_range):
    spoil(hub, times=1, **fault)
    assert contents(probe.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")) == FILES
    assert ranges(hub)[:2] == [None, second_range]


@pytest.mark.parametrize(
    ("left", "fault", "expected_ranges"),
    [
        (FILES[SHARD], {}, []),
        (FILES[SHARD] + b"more", {}, [None]),
        (b"garbage", {}, ["bytes=7-", None]),
        (FILES[SHARD][:7], {"status": 200, "body": FILES[SHARD]}, ["bytes=7-"]),
        (FILES[SHARD][:7], {"headers": {"Content-Range": "bytes 9-"}}, ["bytes=7-"] * 2),
    ],
    ids=["whole", "too long", "wrong", "range ignored", "range mistaken"],
)
def test_what_an_earlier_run_left(probe, hub, left, fault, expected_ranges):
    probe.partial.parent.mkdir(parents=True)
    probe.partial.write_bytes(left)
    spoil(hub, times=1, **fault)
    assert contents(probe.fetch()) == FILES
    assert ranges(hub) == expected_ranges


def test_a_truncated_blob_is_replaced_once_its_link_is_deleted(probe):
    (probe.fetch() / SHARD).unlink()
    os.truncate(probe.blob, 10)
    assert contents(probe.fetch()) == FILES


def test_a_file_of_unknown_size(probe, hub):
    spoil(hub, "tokenizer.json", "hub", "HEAD", headers={"Content-Length": None})
    assert contents(probe.fetch()) == FILES


@pytest.mark.parametrize(
    ("fault", "message", "attempts"),
    [
        ({"status": 429, "headers": {"Retry-After": 0}}, "after 6 attempts", 6),
        ({"body": bytes(300_000)}, "its SHA-256 is", 2),
        ({"body": bytes(300_001)}, "more than the 300000 bytes", 1),
        ({"status": 403}, "firewall lets http://127.0.0.2:", 1),
        ({"status": 302, "headers": {"Location": "?again"}}, "more than 10 times", 10),
    ],
)
def test_a_lasting_fault_ends_with_nothing_in_place(probe, hub, fault, message, attempts):
    spoil(hub, **fault)
    assert message in probe.error()
    assert len(hub.downloads(SHARD)) == attempts
    assert not probe.blob.exists()
    assert not list(probe.repo.glob(f"snapshots/*/{SHARD}"))


def test_a_cancelled_download_resumes(probe, hub):
    spoil(hub, times=1, stall_at=1000)
    process = probe.start()
    wait_until(
        lambda: probe.partial.exists() and probe.partial.stat().st_size == 1000,
        30,
        hub.requests.copy,
    )
    process.send_signal(signal.SIGINT)
    probe.finish(process, 1)
    assert "cancelled" in probe.log
    assert contents(probe.fetch()) == FILES
    assert ranges(hub) == [None, "bytes=1000-"]


def test_shards_download_at_once(probe, hub):
    together = threading.Barrier(len(SHARDS), timeout=10)
    hub.tamper = lambda request, reply: request.host == "storage" and together.wait()
    assert contents(probe.fetch()) == FILES


@pytest.mark.parametrize("has_links", [True, False])
def test_a_blob_that_another_process_is_writing_is_waited_for(probe, hub, has_links):
    folder = probe.fetch("config")
    with open(probe.cache / ".locks" / probe.repo.name / f"{probe.blob.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = probe.start()
        assert f"waiting for another download of {SHARD}" in process.stderr.readline()
        (probe.blob if has_links else folder / SHARD).write_bytes(FILES[SHARD])
    assert contents(probe.finish(process, 0)) == FILES
    assert not hub.downloads(SHARD)


def test_disk_space_is_checked_before_any_shard(probe, hub):
    spoil(hub, SHARDS[2], "hub", "HEAD", headers={"X-Linked-Size": 15 << 40})
    assert "the download needs 15 TiB" in probe.error()
    assert not hub.downloads(SHARD)


@pytest.mark.parametrize("disabled", ["0", "1"])
def test_a_terminal_gets_a_bar(probe, hub, disabled):
    hub.tamper = lambda request, reply: request.host == "storage" and time.sleep(0.3)
    screen, terminal = pty.openpty()
    probe.fetch(stderr=terminal, HF_HUB_DISABLE_PROGRESS_BARS=disabled)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (b"downloading [" in shown and b"% of 878.9 KiB" in shown) == (disabled == "0")


@pytest.mark.parametrize(
    ("status", "headers", "variables", "message"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, {}, "/acme/tiny, then set HF_TOKEN"),
        (403, {"X-Error-Code": "GatedRepo"}, {"HF_TOKEN": "secret"}, "is gated"),
        (401, {}, {"HF_TOKEN": "secret"}, "the token in HF_TOKEN was not accepted"),
        (401, {}, {}, "is not a folder here"),
        (404, {}, {}, "is not a folder here"),
        (404, {"X-Error-Code": "EntryNotFound"}, {}, "GGUF and adapter"),
        (503, {"Retry-After": 0}, {}, "after 4 attempts"),
        (200, {"X-Repo-Commit": None}, {}, "does not answer as a hub would"),
        (200, {"X-Repo-Commit": "../../../out"}, {}, "does not answer as a hub would"),
        (200, {"ETag": '"../../../out"'}, {}, "does not answer as a hub would"),
    ],
)
def test_a_refusal_names_the_next_step(probe, hub, status, headers, variables, message):
    spoil(hub, "config.json", "hub", "HEAD", status=status, headers=headers)
    assert message in probe.error(**variables)
    assert "secret" not in probe.log
    assert not list(probe.home.iterdir())


def test_wrong_names(probe):
    assert "models/tiny is not a folder here" in probe.error(model="models/tiny")
    assert "no branch, tag or commit 'v2'" in probe.error("config", "v2")
    assert "not the name of a branch" in probe.error("config", "../../out")
    assert "HF_ENDPOINT is not" in probe.error(HF_ENDPOINT="127.0.0.1")
    assert "must be a number of seconds" in probe.error(HF_HUB_DOWNLOAD_TIMEOUT="soon")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pytorch_model.bin": b"pickle"}, "pickle format"),
        ({INDEX: FILES[INDEX], SHARD: b""}, f"lacks the shard {SHARDS[1]}"),
        ({INDEX: b'{"weight_map": {"w": "../../out"}}'}, "not inside the model's folder"),
    ],
)
def test_unusable_weights(probe, hub, files, message):
    hub.publish({"config.json": b"{}"} | files)
    assert message in probe.error()
    assert not hub.downloads(SHARD)


def test_the_real_hub(bin_dir, tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    command = [bin_dir / "hub_probe", model, "text", "main", tmp_path]
    folder = Path(subprocess.check_output(command, text=True, timeout=300).strip())
    assert json.loads((folder / "config.json").read_text())["hidden_size"] == 576
    assert len(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]) == 49152
    for path in folder.iterdir():
        assert path.resolve().name == etag_of(path.name, path.read_bytes())
    assert hf_hub_download(model, "config.json", cache_dir=tmp_path) == str(folder / "config.json")


@pytest.mark.parametrize(("repo", "is_fetched"), [("acme/tiny-GPTQ", True), (REPO, False)])
def test_older_quantisation_settings_are_fetched_by_the_name(hub, probe, repo, is_fetched):
    hub.publish(FILES | {"quantize_config.json": b'{"bits": 4}'})
    answer = hub.answer
    hub.answer = lambda _, request: answer(REPO, request)
    assert ("quantize_config.json" in contents(probe.fetch(model=repo))) == is_fetched
