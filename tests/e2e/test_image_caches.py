"""An image is decoded and encoded only when nothing that is kept can stand in for it."""

import pytest

from tests.harness.devices import CPU
from tests.harness.images import (
    FAMILIES,
    QWEN25,
    SLOW_GLM,
    ask,
    ask_all,
    chat,
    file_of,
    image_part,
    picture,
)
from tests.harness.server import serve, wait_until

PHOTO = picture(280, 168)
PHOTO_TOKENS = 60


def work_done(server):
    engine = server.memory()["engine"]
    return engine["decoded_images"], engine["encoded_image_tokens"]


def by_id(name):
    return {"type": "image_url", "image_url": None, "uuid": name}


@pytest.fixture
def server(bin_dir, tiny_checkpoint, device):
    flags = ("--max-model-len", 1024, "--idle-release", 2, "--mm-processor-cache-gb", 1 / 1024)
    with serve(bin_dir, tiny_checkpoint(QWEN25), *device.flags, *flags, env=device.env) as started:
        yield started


def test_the_same_content_is_encoded_once_and_prefixes_reach_across_it(server):
    ask_all(server, [chat(f"Question {number}", PHOTO) for number in range(6)])
    assert work_done(server)[1] == PHOTO_TOKENS

    other = picture(280, 168, seed=1)
    first = ask(server, chat(PHOTO, other, "One question")).answer
    second = ask(server, chat(PHOTO, other, "Another")).answer
    assert first.cached_tokens == 0
    assert second.cached_tokens > 2 * PHOTO_TOKENS
    third = ask(server, chat(PHOTO, picture(280, 168, seed=2), "Another")).answer
    assert PHOTO_TOKENS <= third.cached_tokens < PHOTO_TOKENS + 16
    assert work_done(server)[1] == 3 * PHOTO_TOKENS

    ask(server, chat(PHOTO, cache_salt="someone else"))
    assert work_done(server)[1] == 4 * PHOTO_TOKENS


def test_an_id_outlasts_idle_release_and_sleep(server, device):
    expected = ask(server, chat(image_part(PHOTO, uuid="photo"), "What?")).answer
    again = chat(by_id("photo"), "What?")
    assert ask(server, again).answer.prompt == expected.prompt
    assert work_done(server) == (1, PHOTO_TOKENS)

    def holds_no_image():
        return server.pool(device.pool_id)["accounts"]["encoded_images"] == 0

    assert not holds_no_image()
    wait_until(holds_no_image, 20, lambda: "the encoded images were not given back")
    assert ask(server, again).answer == expected
    server.request("/sleep", {})
    server.request("/wake_up", {})
    assert ask(server, again).answer == expected
    assert work_done(server) == (3, 3 * PHOTO_TOKENS)


def test_ids_are_replaced_kept_apart_by_salt_and_evicted_with_a_clear_error(server):
    other = picture(140, 140)
    ask(server, chat(image_part(PHOTO, uuid="photo")))
    assert "no image has the id" in ask(server, chat(by_id("photo"), cache_salt="other")).error
    ask(server, chat(image_part(other, uuid="photo")))
    assert ask(server, chat(by_id("photo"))).image_tokens == 25

    for number in range(8):
        file = file_of(picture(280, 168, number), "BMP")
        assert ask(server, chat(image_part(file, uuid=str(number)))).status == 200
    assert ask(server, chat(by_id("7"))).status == 200
    message = ask(server, chat(by_id("photo"))).error
    assert "'photo'" in message
    assert "--mm-processor-cache-gb keeps 1 MiB" in message

    too_large = image_part(file_of(picture(700, 700), "BMP"), uuid="large")
    assert "send it without an id" in ask(server, chat(too_large)).error
    assert ask(server, chat(by_id("7"))).status == 200


@pytest.mark.parametrize("family", [SLOW_GLM, "qwen2.5-vl", "qwen3-vl", "qwen3.5", "smolvlm"])
def test_pressure_changes_no_answer_about_an_image(bin_dir, tiny_checkpoint, family):
    model = tiny_checkpoint(FAMILIES[family])
    bodies = [
        chat(picture(150 + 30 * seed, 200, seed), "And", picture(90, 300, seed), max_tokens=250)
        for seed in range(8)
    ]
    flags = (*CPU.flags, "--max-model-len", 640)
    with serve(bin_dir, model, *flags) as server:
        alone = [ask(server, body).answer for body in bodies]
    flags += ("--max-num-batched-tokens", 24, "--kv-slab-size", "2MiB")
    flags += ("--kv-cache-memory-bytes", "6MiB" if family == "qwen3.5" else "4MiB")
    with serve(bin_dir, model, *flags) as server:
        assert [reply.answer for reply in ask_all(server, bodies)] == alone
        assert family == "qwen3.5" or server.memory()["engine"]["preemptions"] > 0
