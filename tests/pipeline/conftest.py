import contextlib

import pytest

from tests.pipeline.client import PipelineProbe


@pytest.fixture
def probe_with(bin_dir, tmp_path):
    """`probe_with(NAME="value")` is a probe that has those environment variables."""
    with contextlib.ExitStack() as stack:
        yield lambda **variables: stack.enter_context(PipelineProbe(bin_dir, tmp_path, **variables))


@pytest.fixture
def probe(probe_with):
    return probe_with()
