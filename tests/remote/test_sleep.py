import pytest

from tests.python.test_sleep_during_calls import check_a_batch_outlasts_sleep


@pytest.mark.parametrize("mode", ["keep", "wait"])
def test_a_connected_batch_outlasts_sleep(remote, mode):
    check_a_batch_outlasts_sleep(remote, mode)
