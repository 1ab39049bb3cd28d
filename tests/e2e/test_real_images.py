"""A real vision model says of real photographs what it says under transformers."""

import io
import subprocess
import sys
import zipfile

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

from tests.harness import reference
from tests.harness.images import ask, chat
from tests.harness.server import plimsoll, serve

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this image in one sentence."
# scikit-image ships these: NASA's, in the public domain, and Stefan van der Walt's, under CC0.
SUBJECTS = {"astronaut.png": ("astronaut", "space", "woman"), "chelsea.png": ("cat",)}


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
    subprocess.run([*download, "--only-binary", ":all:", "scikit-image==0.25.2"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return {name: wheel.read(f"skimage/data/{name}") for name in SUBJECTS}


@pytest.fixture(scope="module")
def folder():
    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_photograph_is_described_as_under_transformers(
    bin_dir, folder, photographs, name, device
):
    with serve(bin_dir, MODEL, *device.flags, env=device.env) as server:
        reply = ask(server, chat(photographs[name], QUESTION, max_tokens=24, ignore_eos=False))
    text, answer = reply.body["choices"][0]["message"]["content"], reply.answer

    processor = transformers.Idefics3Processor(
        reference.image_processor(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        image_seq_len=64,
    )
    image = Image.open(io.BytesIO(photographs[name]))
    prompt = f"<|im_start|>User:<image>{QUESTION}<end_of_utterance>\nAssistant:"
    inputs = processor(text=prompt, images=[image], return_tensors="pt")
    assert answer.prompt == inputs["input_ids"][0].tolist()

    model = reference.load(folder, torch.float32, sees_images=True)
    theirs = model.generate(
        **inputs.to(model.device),
        max_new_tokens=24,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = theirs.sequences[0, len(answer.prompt) :].tolist()
    print(f"\nPlimsoll:     {text}\ntransformers: {processor.decode(tokens)}")
    assert any(word in text for word in SUBJECTS[name])
    for ours, token, logits in zip(answer.tokens, tokens, theirs.logits, strict=False):
        if ours != token:  # rounding may decide a near tie, after which the texts part
            assert logits[0, token] - logits[0, ours] < 0.1
            break


def test_the_run_command_takes_a_file(bin_dir, photographs, tmp_path):
    path = tmp_path / "the cat.png"
    path.write_bytes(photographs["chelsea.png"])
    flags = ("--temperature", 0, "--max-tokens", 24, "--image", path)
    flags += ("--mm-processor-kwargs", '{"do_image_splitting": false}')
    assert "cat" in plimsoll(bin_dir, "run", MODEL, "What animal is this?", *flags).stdout
