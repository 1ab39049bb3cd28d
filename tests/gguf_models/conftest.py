import itertools

import pytest

from tests.harness.gguf_files import write_gguf


@pytest.fixture(scope="session")
def small_llama(tiny_checkpoint):
    return tiny_checkpoint("Llama-3.2-1B-Instruct", layers=1)


@pytest.fixture
def gguf_file(small_llama, tmp_path):
    """`gguf_file(types, **options)` writes a new file of a Llama with one layer."""
    numbers = itertools.count()

    def write(types="F16", folder=small_llama, **options):
        return write_gguf(folder, tmp_path / f"model{next(numbers)}.gguf", types, **options)

    return write
