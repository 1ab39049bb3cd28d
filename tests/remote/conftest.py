import pytest

from tests.harness.server import serve
from tests.python import conftest  # noqa: F401  (makes the built package importable)


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen2.5-7B-Instruct")


@pytest.fixture(scope="module")
def server(bin_dir, model):
    with serve(bin_dir, model, "--device", "cpu") as server:
        yield server


@pytest.fixture
def remote(server):
    from plimsoll import LLM

    with LLM.connect(server.url) as llm:
        yield llm
