"""What /proc says of other processes."""

import contextlib
from pathlib import Path


def _state_and_parent(pid):
    with contextlib.suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "X", 0


def is_running(pid):
    return _state_and_parent(pid)[0] not in "XZ"


def descendants(pid):
    """With those that have ended, but that nobody has waited for."""
    everyone = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
    parents = {one: _state_and_parent(one)[1] for one in everyone}
    family = [pid]
    for member in family:
        family += [one for one, parent in parents.items() if parent == member]
    return set(family[1:])
