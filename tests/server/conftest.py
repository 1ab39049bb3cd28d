import pytest

from tests.server.clients import serve_with_client
from tests.server.reciter import Reciter


@pytest.fixture(scope="module")
def real_server(bin_dir, real_model):
    flags = ["--max-model-len", 512, "--max-body-size", "1MiB"]
    with serve_with_client(bin_dir, real_model, *flags) as running:
        yield running


@pytest.fixture(scope="session")
def make_reciter(tiny_checkpoint, tmp_path_factory):
    def make(scripts, **options):
        overrides = {"tie_word_embeddings": False}
        base = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1, overrides=overrides)
        return Reciter(base, tmp_path_factory.mktemp("reciter") / "model", scripts, **options)

    return make
