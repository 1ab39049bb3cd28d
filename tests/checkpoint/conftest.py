import pytest

from tests.checkpoint.downloads import FILES, Probe
from tests.checkpoint.mock_hub import MockHub


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish(FILES | {"stray.safetensors": b"unused", "README.md": b"unused"})
    yield hub
    hub.stop()


@pytest.fixture
def probe(bin_dir, tmp_path, hub):
    probe = Probe(bin_dir / "hub_probe", tmp_path, hub.url)
    yield probe
    for process in probe.started:
        process.kill()
        process.wait()
