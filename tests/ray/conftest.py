import pytest

from tests.harness.images import QWEN25
from tests.harness.ray_cluster import start_cluster


@pytest.fixture(scope="session")
def cluster(bin_dir):
    with start_cluster(bin_dir.parent / "python", num_cpus=4, num_gpus=0) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def model(tiny_checkpoint):
    return tiny_checkpoint(QWEN25)
