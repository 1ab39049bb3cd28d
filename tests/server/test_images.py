"""What callers of the HTTP API can send as an image, and what they are told about it."""

import base64
import http.client
import http.server
import io
import json
import struct
import threading
import zlib

import numpy as np
import openai
import pytest
from PIL import Image, ImageOps

from tests.harness import reference
from tests.harness.devices import CPU
from tests.harness.images import FAMILIES, QWEN25, ask, ask_all, chat, file_of, image_part, picture
from tests.harness.server import serve

CONTEXT = 1024
PHOTO = picture(280, 168)
PHOTO_TOKENS = 10 * 6


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    PHOTO.save(folder / "a photo.png")
    return folder


@pytest.fixture(scope="module")
def qwen(bin_dir, tiny_checkpoint, media):
    flags = ("--max-model-len", CONTEXT, "--allowed-local-media-path", media)
    with serve(bin_dir, tiny_checkpoint(QWEN25), *CPU.flags, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def strict(bin_dir, tiny_checkpoint):
    flags = ["--max-model-len", CONTEXT, "--image-overflow", "refuse"]
    flags += ["--limit-mm-per-prompt", '{"image": 2, "video": 0}', "--max-image-pixels", 2_000_000]
    flags += ["--media-io-kwargs", '{"image": {"rgba_background_color": [0, 0, 255]}}']
    flags += ["--allow-private-media-addresses", "--image-fetch-timeout", 3]
    with serve(bin_dir, tiny_checkpoint(QWEN25), *CPU.flags, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def site():
    """Serves PHOTO on loopback. /slow answers once `site.go_on` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if self.path == "/slow":
                server.go_on.wait(30)
            if self.path == "/held":
                server.is_held.set()
                self.rfile.read(1)  # until the other side hangs up
                server.was_dropped.set()
                return
            body = file_of(PHOTO)
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.go_on = [], threading.Event()
        server.is_held, server.was_dropped = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def answer_about(server, *parts, **fields):
    return ask(server, chat(*parts, "What is it?", **fields)).answer


def test_the_answer_depends_on_the_pixels_and_their_order(qwen):
    other = picture(280, 168, seed=1)
    answers = [
        answer_about(qwen, *images) for images in ([PHOTO], [other], [PHOTO, other], [other, PHOTO])
    ]
    assert answers[0].prompt == answers[1].prompt
    assert len({tuple(answer.logprobs) for answer in answers}) == 4
    assert answer_about(qwen, PHOTO) == answers[0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_before_it_is_measured(qwen, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = file_of(PHOTO, "JPEG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert answer_about(qwen, file) == answer_about(qwen, Image.fromarray(np.asarray(upright)))


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(file_of(PHOTO.convert("L"), "JPEG"), id="grey"),
        pytest.param(file_of(PHOTO.convert("CMYK"), "JPEG"), id="cmyk"),
        pytest.param(file_of(PHOTO, "JPEG", progressive=True, subsampling=1), id="progressive"),
        pytest.param(file_of(PHOTO, "WEBP"), id="webp"),
        pytest.param(file_of(PHOTO, "BMP"), id="bmp"),
        pytest.param(
            file_of(PHOTO, "GIF", save_all=True, append_images=[picture(280, 168, 5)]), id="gif"
        ),
    ],
)
def test_a_file_means_what_it_does_to_pillow_beside_any_other(qwen, file):
    seen = Image.open(io.BytesIO(file)).convert("RGB")
    assert answer_about(qwen, file, PHOTO) == answer_about(qwen, seen, PHOTO)


def test_16_bits_are_scaled_to_8(qwen):
    ramp = np.tile(np.arange(256, dtype=np.uint16), (56, 1))
    deep, plain = Image.fromarray(ramp * 257), Image.fromarray(ramp.astype(np.uint8))
    assert answer_about(qwen, deep) == answer_about(qwen, plain)


def test_what_is_transparent_shows_the_background(qwen, strict):
    hidden = PHOTO.copy()
    hidden.putalpha(0)
    white, blue, red = (Image.new("RGB", PHOTO.size, name) for name in ("white", "blue", "red"))
    assert answer_about(qwen, hidden) == answer_about(qwen, white)
    assert answer_about(strict, hidden) == answer_about(strict, blue)
    colour = {"image": {"rgba_background_color": [255, 0, 0]}}
    assert answer_about(qwen, hidden, media_io_kwargs=colour) == answer_about(qwen, red)


@pytest.mark.parametrize("family", ["glm-4.5v", "qwen2.5-vl", "qwen3-vl", "smolvlm"])
def test_sizes_are_those_of_the_models_own_processor(bin_dir, tiny_checkpoint, family):
    model = tiny_checkpoint(FAMILIES[family])
    processor = reference.image_processor(model)
    sizes = [(1, 1), (257, 27), (27, 257), (42, 70), (48, 80), (800, 100), (1990, 10), (13, 2000)]
    sizes += [(511, 513), (1023, 767), (129, 128), (1400, 1401)]
    if family == "glm-4.5v":  # it enlarges thin images, and counts an area twice
        sizes += [(300, 19), (27, 500), (70, 70), (84, 84), (2600, 2000)]
    images = [Image.new("RGB", size) for size in sizes]
    with serve(bin_dir, model, *CPU.flags, "--max-model-len", 8192) as server:
        bodies = [{"messages": chat(image)["messages"]} for image in images]
        replies = ask_all(server, bodies, "/tokenize")
    placeholder = json.loads((model / "config.json").read_text())["image_token_id"]
    for image, reply in zip(images, replies, strict=True):
        made = processor(images=[[image]], return_tensors="np")
        tokens = (
            made["image_grid_thw"].prod() // 4
            if "image_grid_thw" in made
            else 4 * made["pixel_values"].shape[1]
        )
        assert reply.body["tokens"].count(placeholder) == tokens, image.size


def test_a_strip_is_taken_up_to_the_models_ratio(qwen):
    assert ask(qwen, chat(picture(2000, 10))).image_tokens > 0
    refusal = ask(qwen, chat("Text first.", picture(2010, 10), stream=True))
    assert "image 1 (messages[0].content[1]): it is 2010 x 10 pixels" in refusal.error
    assert "200 times" in refusal.error


def test_a_large_image_is_scaled_to_leave_room_for_the_answer_and_the_reply_says_so(qwen):
    reply = ask(qwen, chat(PHOTO, file_of(picture(4000, 3000), "JPEG"), max_tokens=100))
    (scaled,) = reply.body["scaled_images"]
    assert scaled | {"width": 0, "height": 0, "tokens": 0} == {
        "index": 1,
        "original_width": 4000,
        "original_height": 3000,
        "width": 0,
        "height": 0,
        "tokens": 0,
        "unscaled_tokens": 15301,
    }
    assert scaled["tokens"] == scaled["width"] * scaled["height"] // 28**2
    assert reply.image_tokens == PHOTO_TOKENS + scaled["tokens"]
    # One more row and column of tokens would not have fitted.
    spare = CONTEXT - reply.body["usage"]["total_tokens"]
    assert 0 <= spare <= (scaled["width"] + scaled["height"]) // 28
    assert reply.headers["X-Plimsoll-Scaled-Images"] == "1"
    assert "image 2, of 4000 x 3000 pixels, was scaled down" in reply.headers["X-Plimsoll-Notice"]

    plain = ask(qwen, chat(PHOTO))
    assert "scaled_images" not in plain.body
    assert "X-Plimsoll-Scaled-Images" not in plain.headers


def test_a_stream_says_so_once(qwen):
    client = openai.OpenAI(base_url=f"{qwen.url}/v1", api_key="none")
    messages = chat(picture(1500, 1500), "What is it?")["messages"]
    events = client.chat.completions.create(model="", messages=messages, max_tokens=5, stream=True)
    assert sum("scaled_images" in event.model_extra for event in events) == 1


def test_without_max_tokens_the_answer_still_has_room(qwen):
    reply = ask(qwen, chat(picture(1500, 1500), max_tokens=None))
    assert reply.body["usage"]["completion_tokens"] >= CONTEXT // 8


def test_scaling_can_be_refused_and_a_length_error_counts_text_and_images_apart(qwen, strict):
    message = ask(strict, chat(picture(1120, 1120), max_tokens=10)).error
    assert f"maximum context length is {CONTEXT} tokens" in message
    assert " of text, 1600 for 1 image, and 10 for the reply" in message
    assert "--image-overflow scale" in message
    message = ask(qwen, chat(PHOTO, PHOTO, max_tokens=CONTEXT - 10)).error
    assert "for 2 images at the smallest size" in message


@pytest.mark.parametrize(
    "place",
    [
        lambda url: chat({"type": "image_url", "image_url": {"url": url}, "max_pixels": 12544}),
        lambda url: chat({"type": "image_url", "image_url": {"url": url, "max_pixels": 12544}}),
        lambda url: chat(image_part(url), mm_processor_kwargs={"max_pixels": 12544}),
        lambda url: chat(image_part(url), mm_processor_kwargs={"size": {"longest_edge": 12544}}),
    ],
    ids=["beside", "inside", "kwargs", "size"],
)
def test_max_pixels_is_obeyed_wherever_it_is_put(qwen, place):
    reply = ask(qwen, place("data:image;base64," + base64.b64encode(file_of(PHOTO)).decode()))
    assert reply.image_tokens == 5 * 3
    assert "scaled_images" not in reply.body


def png_that_claims(width, height):
    file = bytearray(file_of(PHOTO))
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (chat(PHOTO, file_of(PHOTO, "JPEG")[:-150]), ["image 2 (messages[0].content[1])", "JPEG"]),
        (chat(file_of(PHOTO)[:-150], stream=True), ["image 1", "PNG"]),
        (chat(b"<html>Not found</html>"), ["image 1", "HTML"]),
        (chat(file_of(PHOTO, "TIFF")), ["image 1", "TIFF"]),
        (chat(png_that_claims(60000, 60000)), ["image 1", "60000 x 60000", "--max-image-pixels"]),
        (chat({"type": "image_url"}), ["image 1", "neither data nor an id"]),
        (
            chat({"type": "image_url", "uuid": "lost"}),
            ["image 1", "'lost'", "send the image again"],
        ),
        (chat(image_part("file:///etc/hostname")), ["image 1", "--allowed-local-media-path"]),
        (chat({"type": "video_url", "video_url": {"url": "x"}}), ["content[0]", "video is not"]),
        (chat({"type": "input_audio", "input_audio": {}}), ["content[0]", "audio is not"]),
        (chat("Hi", max_pixels=1000), ["max_pixels", "mm_processor_kwargs"]),
        (chat("Hi", images=["x"]), ["images", "image_url part"]),
        (chat("Hi", mm_data={"image": "x"}), ["mm_data", "image_url part"]),
        (chat(PHOTO, mm_processor_kwargs={"max_pixel": 9}), ["max_pixel is not", "max_pixels"]),
        (chat(PHOTO, truncate_prompt_tokens=20), ["truncate_prompt_tokens", "image"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_input_fails_alone_and_says_why(qwen, body, words):
    before, bad, after = ask_all(qwen, [chat(PHOTO), body, chat(PHOTO)])
    assert [word for word in words if word not in bad.error] == [], bad.error
    assert before.answer == after.answer


def test_placeholders_and_images_must_match(qwen):
    def complete(prompt, *images):
        body = {"prompt": prompt, "images": list(map(image_part, images)), "max_tokens": 1}
        return ask(qwen, body, "/v1/completions")

    assert complete("See <|image_pad|>.", PHOTO).image_tokens == PHOTO_TOKENS
    assert complete("<|image_pad|>" * PHOTO_TOKENS, PHOTO).image_tokens == PHOTO_TOKENS
    assert "image 1 is missing" in complete("See <|image_pad|>.").error
    assert "image 2 has no place" in complete("See <|image_pad|>.", PHOTO, PHOTO).error
    assert "video is not supported" in complete("See <|video_pad|>.").error


def test_a_typed_placeholder_is_only_text(qwen):
    assert ask(qwen, chat("What is <|image_pad|>?", PHOTO)).image_tokens == PHOTO_TOKENS
    for role in ("system", "user", "assistant"):
        body = chat(PHOTO)
        body["messages"].insert(0, {"role": role, "content": "<|image_pad|>"})
        assert ask(qwen, body).image_tokens == PHOTO_TOKENS


def test_the_number_of_images_and_their_pixels_can_be_limited(strict):
    assert ask(strict, chat(PHOTO, PHOTO)).image_tokens == 2 * PHOTO_TOKENS
    assert "3 images, but --limit-mm-per-prompt allows 2" in ask(strict, chat(*[PHOTO] * 3)).error
    assert "--max-image-pixels" in ask(strict, chat(picture(2001, 1000))).error


@pytest.mark.parametrize(
    ("name", "flags"),
    [("Qwen3-0.6B", ()), (QWEN25, ("--language-model-only",))],
    ids=["text", "flag"],
)
def test_a_text_model_refuses_an_image(bin_dir, tiny_checkpoint, name, flags):
    with serve(bin_dir, tiny_checkpoint(name), *CPU.flags, *flags) as server:
        message = ask(server, chat("Hi", PHOTO)).error
        assert "image 1 (messages[0].content[1])" in message
        assert "reads only text" in message
        assert ask(server, chat("Hi")).status == 200


def test_a_model_without_its_tower_refuses_a_placeholder(bin_dir, tiny_checkpoint):
    with serve(bin_dir, tiny_checkpoint(QWEN25), *CPU.flags, "--language-model-only") as server:
        body = {"prompt": "<|vision_start|><|image_pad|><|vision_end|>What?", "max_tokens": 1}
        assert "--language-model-only" in ask(server, body, "/v1/completions").error


def test_a_template_that_reads_only_parts_is_given_plain_text_too(bin_dir, tiny_checkpoint):
    with serve(bin_dir, tiny_checkpoint(FAMILIES["smolvlm"]), *CPU.flags) as server:
        tokens = server.request("/tokenize", {"messages": [{"role": "user", "content": "Plain"}]})
        assert "Plain" in server.request("/detokenize", {"tokens": tokens["tokens"]})["prompt"]


def test_a_file_is_read_under_the_allowed_path(qwen, strict, media):
    part = image_part((media / "a photo.png").as_uri())
    assert answer_about(qwen, part) == answer_about(qwen, PHOTO)
    assert "--allowed-local-media-path" in ask(strict, chat(part)).error


def test_a_url_on_loopback_is_fetched_only_if_that_is_allowed(qwen, strict, site):
    refusal = ask(qwen, chat(image_part(f"{site.url}/refused")))
    assert "--allow-private-media-addresses" in refusal.error
    assert "/refused" not in site.paths
    assert answer_about(strict, image_part(f"{site.url}/photo")) == answer_about(strict, PHOTO)
    assert "404" in ask(strict, chat(image_part(f"{site.url}/missing"))).error


def test_slow_urls_hold_up_no_other_request(strict, site):
    late = []
    bodies = [chat(image_part(f"{site.url}/slow"))] * 8
    waiting = threading.Thread(target=lambda: late.extend(ask_all(strict, bodies)))
    waiting.start()
    while site.paths.count("/slow") < len(bodies):
        assert waiting.is_alive(), late
    assert ask(strict, chat(PHOTO)).status == 200
    assert waiting.is_alive()
    waiting.join()
    assert all("--image-fetch-timeout" in reply.error for reply in late)


def test_a_fetch_ends_when_its_client_leaves(bin_dir, tiny_checkpoint, site):
    flags = ("--allow-private-media-addresses", "--image-fetch-timeout", 600)
    with serve(bin_dir, tiny_checkpoint(QWEN25), *CPU.flags, *flags) as server:
        body = chat(image_part(f"{site.url}/held"), image_part(f"{site.url}/after"))
        client = http.client.HTTPConnection(server.url.removeprefix("http://"))
        headers = {"Content-Type": "application/json"}
        client.request("POST", "/v1/chat/completions", json.dumps(body), headers)
        assert site.is_held.wait(60)
        client.close()
        assert site.was_dropped.wait(60)
    assert "/after" not in site.paths
