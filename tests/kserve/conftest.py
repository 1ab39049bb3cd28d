import itertools

import pytest

from tests.harness.repository import config_text, write_repository
from tests.kserve.clients import SIDE, adder, adder_config, serve_repository

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def served(bin_dir, tmp_path_factory):
    """Serves `dali`, `patient` (which waits for a second sample) and `add`, and loads others."""
    folder = write_repository(tmp_path_factory.mktemp("models"), side=SIDE)
    write_repository(folder, "patient", side=SIDE, config=config_text("patient", SIDE, 30_000_000))
    write_repository(folder, "add", pipeline=adder(1), config=adder_config())
    flags = [
        "--model-control-mode=explicit",
        "--load-model=*",
        "--strict-readiness=false",
        "--http-max-input-size=4194304",
        "--metrics-config=summary_latencies=true",
    ]
    with serve_repository(bin_dir, folder, *flags) as running:
        yield running


@pytest.fixture
def write_model(served):
    """`write_model(config)` adds an `adder` to the served repository, and gives its new name."""
    names = []

    def write(config, pipeline=None, **options):
        names.append(f"model{next(NUMBERS)}")
        write_repository(
            served.folder, names[-1], pipeline=pipeline or adder(1), config=config, **options
        )
        return names[-1]

    yield write
    for name in names:
        served.client.unload_model(name)


@pytest.fixture
def load_model(served, write_model):
    def load(config, pipeline=None, **options):
        name = write_model(config, pipeline, **options)
        served.client.load_model(name)
        return name

    return load
