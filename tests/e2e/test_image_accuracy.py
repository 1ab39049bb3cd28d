"""Every vision family meets the accuracy rule with one image and with several, on every device."""

from random import Random

import pytest
import torch

from tests.e2e.test_accuracy import FEW_LAYERS
from tests.harness import reference
from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CUDA, lack_gpu
from tests.harness.images import (
    FAMILIES,
    ask,
    ask_all,
    chat,
    picture,
    without_placeholders,
)
from tests.harness.server import serve

# Of each chat's images: smaller than a token, not whole windows, strips, and several together.
SIZES = [
    [(300, 200)],
    [(9, 13)],
    [(257, 27)],
    [(130, 480)],
    [(560, 400)],
    [(700, 620)],
    [(224, 224), (100, 150)],
    [(64, 48), (330, 90), (200, 260)],
]


def converse(bin_dir, model, device, *flags):
    """The answers, and each one's images. The last shares its first image with an earlier one."""
    random = Random(1)
    albums = [[picture(*size, seed) for size in sizes] for seed, sizes in enumerate(SIZES)]
    albums.append([albums[4][0], picture(120, 90, 99)])

    def body(album, **fields):
        parts = [
            part
            for image in album
            for part in ("Look at this picture, and at what it shows.", image)
        ]
        sampling = {"temperature": 1, "seed": random.getrandbits(31), "max_tokens": 120}
        return chat(
            *parts, "What now?", logit_bias=without_placeholders(model), **sampling, **fields
        )

    flags = (*device.flags, "--max-model-len", 4096, *flags)
    with serve(bin_dir, model, *flags, env=device.env) as server:
        replies = ask_all(server, [body(album, prompt_logprobs=0) for album in albums[:-1]])
        replies.append(ask(server, body(albums[-1])))
    assert not any("scaled_images" in reply.body for reply in replies)
    return [reply.answer for reply in replies], albums


def broken_checks(model, answers, albums):
    (checks,) = reference.check_accuracy(model, {"": answers}, albums).values()
    print("", *checks, sep="\n")
    return [str(check) for check in checks if not check.holds]


def assert_serves_images_accurately(bin_dir, model, device, *flags):
    """Serves a checkpoint with these flags, and holds its answers about images to the rule."""
    assert broken_checks(model, *converse(bin_dir, model, device, *flags)) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_model_is_accurate_with_images(bin_dir, tiny_checkpoint, family, device):
    model = tiny_checkpoint(FAMILIES[family])
    # Steps end in the middle of images.
    answers, albums = converse(bin_dir, model, device, "--max-num-batched-tokens", 100)
    if family != "qwen3.5":  # its state is kept only at a few places
        assert answers[-1].cached_tokens >= 64, "the prefix with the image was not shared"
    assert broken_checks(model, answers, albums) == []


@pytest.mark.parametrize(
    ("family", "edit"),
    [
        ("qwen2.5-vl", lambda config: config["vision_config"].update(window_size=56)),
        ("qwen2.5-vl", lambda config: config["rope_scaling"].update(mrope_section=[0, 32, 32])),
        (
            "qwen3-vl",
            lambda config: config["vision_config"].update(deepstack_visual_indexes=[0, 1]),
        ),
        ("glm-4.5v", lambda config: config["vision_config"].update(rms_norm_eps=0.9)),
    ],
    ids=["windows", "positions", "deepstack", "norms"],
)
@pytest.mark.slow
def test_rule_catches_a_wrong_tower(bin_dir, tiny_checkpoint, tmp_path, family, edit, device):
    model = tiny_checkpoint(FAMILIES[family])
    wrong = edited_copy(model, tmp_path / "model", edit)
    assert broken_checks(model, *converse(bin_dir, wrong, device))


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_model_at_its_published_shape_is_accurate_with_images(bin_dir, full_checkpoint, family):
    if not torch.cuda.is_available():
        lack_gpu("this PyTorch has no CUDA, which the reference needs")
    name = FAMILIES[family]
    assert_serves_images_accurately(bin_dir, full_checkpoint(name, FEW_LAYERS.get(name)), CUDA)
