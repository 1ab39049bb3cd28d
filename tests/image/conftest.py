import contextlib

import pytest

from tests.image.probe_client import Probe


@pytest.fixture(scope="session")
def probe(bin_dir):
    with Probe(bin_dir) as running:
        yield running


@pytest.fixture
def probe_with(bin_dir):
    """`probe_with(NAME="value")` is a probe that has those environment variables."""
    with contextlib.ExitStack() as stack:
        yield lambda **variables: stack.enter_context(Probe(bin_dir, **variables))
