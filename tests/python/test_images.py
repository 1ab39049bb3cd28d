"""Images from Python, in this process and through a server."""

import asyncio
import base64
import io
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from plimsoll import LLM, AsyncEngineArgs, AsyncLLM, SamplingParams, _pixels
from plimsoll.errors import DoesNotFitError, InvalidInputError, PlimsollWarning, UnsupportedError

from tests.harness.images import QWEN25, file_of, picture
from tests.harness.server import serve, wait_until

PHOTO = picture(280, 168)
PROMPT = "<|vision_start|><|image_pad|><|vision_end|>What is it?"
GREEDY = SamplingParams(temperature=0, max_tokens=4, logprobs=0, ignore_eos=True)
SETTINGS = {"device": "cpu", "max_model_len": 1024}


@pytest.fixture(scope="module", params=["local", "remote"])
def seer(request, bin_dir, tiny_checkpoint):
    if request.param == "local":
        with LLM(tiny_checkpoint(QWEN25), **SETTINGS) as llm:
            yield llm
        return
    flags = ("--device", "cpu", "--max-model-len", 1024)
    with serve(bin_dir, tiny_checkpoint(QWEN25), *flags) as server, LLM.connect(server.url) as llm:
        yield llm


def essence(output):
    return (
        output.prompt_token_ids,
        output.outputs[0].token_ids,
        output.outputs[0].cumulative_logprob,
    )


def about(llm, image, **fields):
    prompt = {"prompt": PROMPT, "multi_modal_data": {"image": image}, **fields}
    return essence(llm.generate(prompt, GREEDY, use_tqdm=False)[0])


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(PHOTO, id="pil"),
        pytest.param([PHOTO], id="list"),
        pytest.param(PHOTO.convert("RGBA"), id="opaque"),
        pytest.param(np.asarray(PHOTO), id="array"),
        pytest.param(np.asarray(PHOTO)[:, ::-1].copy()[:, ::-1], id="strided"),
        pytest.param(np.asarray(PHOTO).astype(np.uint16) * 257, id="16-bits"),
        pytest.param(torch.tensor(np.asarray(PHOTO)).permute(2, 0, 1), id="channels-first"),
        pytest.param(
            "data:image/png;base64," + base64.b64encode(file_of(PHOTO)).decode(), id="url"
        ),
    ],
)
def test_every_form_of_an_image_is_the_same_image(seer, form):
    expected = about(seer, file_of(PHOTO))
    assert len(expected[0]) > 60
    assert about(seer, form) == expected != about(seer, picture(280, 168, seed=1))


def test_a_pil_image_means_what_its_file_does(seer):
    hidden = PHOTO.copy()
    hidden.putalpha(PHOTO.convert("L"))
    ramp = Image.fromarray(np.tile(np.arange(256, dtype=np.uint16) * 257, (56, 1)))
    files = [file_of(PHOTO.convert("CMYK"), "JPEG")]
    files += [file_of(image) for image in (hidden, hidden.quantize(), PHOTO.convert("L"), ramp)]
    for file in files:
        assert about(seer, Image.open(io.BytesIO(file))) == about(seer, file)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pil_image_is_turned_upright_once(seer, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = file_of(PHOTO, "JPEG", exif=exif)
    opened = Image.open(io.BytesIO(file))
    assert about(seer, opened) == about(seer, file) == about(seer, ImageOps.exif_transpose(opened))


def test_a_path_is_read_by_the_caller(seer, tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    assert about(seer, tmp_path / "photo.png") == about(seer, PHOTO)


def test_a_photograph_of_12_megapixels_is_taken_as_a_pil_image(seer):
    options = {"max_pixels": 12544}
    assert len(about(seer, picture(4000, 3000), mm_processor_kwargs=options)[0]) < 30


def test_a_chat_takes_images_as_parts(seer):
    def answer(part, **options):
        messages = [{"role": "user", "content": [part, {"type": "text", "text": "What is it?"}]}]
        return essence(seer.chat(messages, GREEDY, use_tqdm=False, **options)[0])

    url = "data:image/png;base64," + base64.b64encode(file_of(PHOTO)).decode()
    expected = answer({"type": "image_url", "image_url": {"url": url}, "uuid": "in a chat"})
    assert answer({"type": "image_pil", "image_pil": PHOTO}) == expected
    assert answer({"type": "image", "image": PHOTO}) == expected
    assert answer({"type": "image_url", "image_url": None, "uuid": "in a chat"}) == expected
    small = answer({"type": "image", "image": PHOTO, "max_pixels": 12544})
    assert len(expected[0]) - len(small[0]) == 60 - 15
    assert (
        answer({"type": "image", "image": PHOTO}, mm_processor_kwargs={"max_pixels": 12544})
        == small
    )


def test_an_id_stands_for_its_image(seer):
    expected = about(seer, PHOTO, multi_modal_uuids={"image": ["tree"]})
    assert about(seer, [None], multi_modal_uuids={"image": ["tree"]}) == expected
    assert about(seer, None, multi_modal_uuids={"image": "tree"}) == expected
    with pytest.raises(
        InvalidInputError, match=r"prompts\[0\]: image 1.*no image has the id 'bush'"
    ):
        about(seer, None, multi_modal_uuids={"image": ["bush"]})


def test_reset_mm_cache_drops_the_ids_and_their_memory(seer):
    def kept_bytes():
        (host,) = seer.get_memory()["pools"]
        return host["accounts"].get("images", 0)

    ids = {"multi_modal_uuids": {"image": "reset"}}
    expected = about(seer, PHOTO, **ids)
    seer.reset_prefix_cache()
    assert about(seer, None, **ids) == expected
    assert kept_bytes() > 0
    seer.reset_mm_cache()
    wait_until(lambda: kept_bytes() == 0, 30, seer.get_memory)
    with pytest.raises(InvalidInputError, match="no image has the id 'reset'"):
        about(seer, None, **ids)
    assert about(seer, PHOTO, **ids) == about(seer, None, **ids) == expected


def test_scaling_is_a_warning(seer):
    with pytest.warns(PlimsollWarning, match="image 1, of 2000 x 1500 pixels, was scaled down"):
        assert len(about(seer, picture(2000, 1500))[0]) <= 1024 - GREEDY.max_tokens


def test_prompt_logprobs_cover_the_images_tokens(seer):
    params = SamplingParams(max_tokens=1, prompt_logprobs=0)
    (output,) = seer.generate(
        {"prompt": PROMPT, "multi_modal_data": {"image": PHOTO}}, params, use_tqdm=False
    )
    positions = zip(output.prompt_token_ids[1:], output.prompt_logprobs[1:], strict=True)
    assert all(token in position for token, position in positions)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"mm_data": {"image": PHOTO}}, InvalidInputError, "did you mean 'multi_modal_data'"),
        ({}, InvalidInputError, "image 1 is missing"),
        ({"multi_modal_data": {"images": PHOTO}}, InvalidInputError, "did you mean 'image'"),
        ({"multi_modal_data": {"image": [PHOTO] * 2}}, InvalidInputError, "image 2 has no place"),
        ({"multi_modal_data": {"video": [PHOTO]}}, UnsupportedError, "video"),
        (
            {"multi_modal_data": {"image": np.zeros((9, 9, 3))}},
            InvalidInputError,
            "image 1.*float64",
        ),
        ({"multi_modal_data": {"image": PHOTO.convert("I")}}, InvalidInputError, "image 1.*mode I"),
        (
            {"multi_modal_data": {"image": Path("absent.png")}},
            InvalidInputError,
            "cannot read absent.png",
        ),
        ({"multi_modal_data": {"image": 7}}, InvalidInputError, "not 7"),
        ({"multi_modal_data": {"image": file_of(PHOTO)[:-99]}}, InvalidInputError, "image 1.*PNG"),
        (
            {"multi_modal_data": {"image": PHOTO}, "multi_modal_uuids": {"image": ["a", "b"]}},
            InvalidInputError,
            "2 ids",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_model_never_answers_about_an_image_that_it_did_not_get(seer, fields, error, words):
    with pytest.raises(error, match=words):
        seer.generate({"prompt": PROMPT, **fields}, GREEDY, use_tqdm=False)


def test_settings_for_images(tiny_checkpoint, tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    settings = {"limit_mm_per_prompt": {"image": 1}, "allowed_local_media_path": tmp_path}
    settings |= {"mm_processor_kwargs": {"max_pixels": 12544}, "image_overflow": "refuse"}
    with LLM(tiny_checkpoint(QWEN25), **SETTINGS, **settings) as llm:
        assert about(llm, (tmp_path / "photo.png").as_uri()) == about(llm, PHOTO)
        assert len(about(llm, PHOTO)[0]) < 30
        with pytest.raises(InvalidInputError, match="limit_mm_per_prompt allows 1"):
            about(llm, [PHOTO, PHOTO])
        with pytest.raises(DoesNotFitError, match='image_overflow="scale"'):
            about(llm, PHOTO, mm_processor_kwargs={"max_pixels": 10**6})


def test_a_generator_may_reuse_one_frame(seer):
    pictures = [picture(280, 168, seed) for seed in range(3)]

    def prompts():
        frame = np.zeros((168, 280, 3), np.uint8)
        for one in pictures:
            frame[:] = np.asarray(one)
            yield {"prompt": PROMPT, "multi_modal_data": {"image": frame}}

    outputs = seer.generate(prompts(), GREEDY, use_tqdm=False)
    assert [essence(output) for output in outputs] == [about(seer, one) for one in pictures]


@pytest.fixture(scope="module")
def cramped(tiny_checkpoint):
    with LLM(
        tiny_checkpoint(QWEN25), device="cpu", max_model_len=4096, memory_limit="300MiB"
    ) as llm:
        yield llm


def large_arrays(count):
    return [np.full((1500, 2000, 3), shade, np.uint8) for shade in range(count)]


def test_a_batch_whose_files_fill_the_memory_of_requests_gets_through(cramped):
    prompts = [{"prompt": PROMPT, "multi_modal_data": {"image": one}} for one in large_arrays(12)]
    options = {"max_pixels": 1000 * 28 * 28}
    outputs = cramped.generate(prompts, GREEDY, use_tqdm=False, mm_processor_kwargs=options)
    assert [len(output.outputs[0].token_ids) for output in outputs] == [4] * 12


def test_threads_that_wait_for_room_hold_no_files(cramped, monkeypatch):
    """Each file is 8.6 MiB, and all of them together are more than the limit."""
    make_file, uncharged = _pixels.file_of_array, []

    def watched(array, should_compress):
        charged_bytes = cramped._backend.memory()["pools"][0]["accounts"]["requests"]
        uncharged.append(charged_bytes < array.nbytes)
        return make_file(array, should_compress)

    def resident_mib():
        return int(Path("/proc/self/statm").read_text().split()[1]) // 256

    monkeypatch.setattr(_pixels, "file_of_array", watched)
    small = {"mm_processor_kwargs": {"max_pixels": 12544}}
    arrays = large_arrays(48)
    before_mib = most_mib = resident_mib()
    with ThreadPoolExecutor(len(arrays)) as threads:
        answers = [threads.submit(about, cramped, one, **small) for one in arrays]
        while wait(answers, timeout=0.005).not_done:
            most_mib = max(most_mib, resident_mib())
    assert [len(answer.result()[1]) for answer in answers] == [4] * len(arrays)
    assert not any(uncharged)
    assert most_mib - before_mib < 300


def test_files_that_can_never_fit_together_are_refused_before_all_are_read(cramped):
    prompt = {"prompt": PROMPT * 40, "multi_modal_data": {"image": large_arrays(1) * 40}}
    with pytest.raises(DoesNotFitError, match=r"image 1?\d: its file and those before it"):
        cramped.generate(prompt, GREEDY, use_tqdm=False)


def test_an_image_that_is_named_many_times_is_charged_once(cramped):
    small = {"mm_processor_kwargs": {"max_pixels": 12544}}
    about(cramped, large_arrays(1), multi_modal_uuids={"image": ["grey"]}, **small)
    many = {"prompt": PROMPT * 40, "multi_modal_uuids": {"image": ["grey"] * 40}, **small}
    assert len(about(cramped, None, **many)[1]) == 4


def test_many_images_at_once_in_an_event_loop(tiny_checkpoint):
    images = [picture(100 + 20 * seed, 200, seed) for seed in range(24)]

    async def answer(engine, number):
        prompt = {"prompt": PROMPT, "multi_modal_data": {"image": images[number]}}
        return [essence(output) async for output in engine.generate(prompt, GREEDY, str(number))][
            -1
        ]

    async def answer_all():
        engine = AsyncLLM.from_engine_args(AsyncEngineArgs(tiny_checkpoint(QWEN25), **SETTINGS))
        try:
            return await asyncio.gather(*(answer(engine, number) for number in range(len(images))))
        finally:
            engine.shutdown()

    with LLM(tiny_checkpoint(QWEN25), **SETTINGS) as llm:
        assert asyncio.run(answer_all()) == [about(llm, image) for image in images]
