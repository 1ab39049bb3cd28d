import pytest
from plimsoll.errors import AsleepError

from tests.python.test_sleep_during_calls import check_a_batch_outlasts_sleep


@pytest.mark.parametrize("mode", ["keep", "wait"])
def test_a_connected_batch_outlasts_sleep(remote, mode):
    check_a_batch_outlasts_sleep(remote, mode)


def test_a_refusal_during_sleep_has_its_own_class(remote):
    remote.sleep()
    try:
        with pytest.raises(AsleepError, match="wake_up"):
            remote.generate("Hello")
    finally:
        remote.wake_up()
