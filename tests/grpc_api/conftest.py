import pytest

from tests.grpc_api.clients import serve_grpc
from tests.harness.repository import write_repository
from tests.kserve.clients import adder, adder_config, held_for


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """`dali`; `add`, which adds 1; and `held`, which does so once it has four rows."""
    folder = write_repository(tmp_path_factory.mktemp("models"))
    write_repository(folder, "add", pipeline=adder(1), config=adder_config())
    held = adder_config(held_for(300, "allow_timeout_override: true"))
    write_repository(folder, "held", pipeline=adder(1), config=held)
    return folder


@pytest.fixture(scope="session")
def served(bin_dir, models):
    flags = ["--model-control-mode=explicit", "--load-model=*", "--grpc-max-input-size=16MiB"]
    with serve_grpc(bin_dir, models, *flags) as running:
        yield running
