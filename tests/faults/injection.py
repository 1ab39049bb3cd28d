"""Drives the copy of the program that refuses or holds up allocations. See injector/injector.h."""

import mmap
import re
import struct
import subprocess

KINDS = {"charge": 1, "mapping": 2, "thread": 3, "heap": 4, "gpu mapping": 5}
KINDS |= {"held mapping": 6, "held unmapping": 7}
KINDS |= {"slow read": 8, "slow refusal": 9, "slow mapping": 10}
HEAD = struct.Struct("iiiq")  # the armed kind, the round, ended ledgers, and the bytes left in them


class Injector:
    def __init__(self, bin_dir, folder, kind):
        self.bin_dir = bin_dir.parent / "faulty"
        self.kind = kind
        path = folder / "control"
        path.write_bytes(bytes(HEAD.size))
        self.env = {"PLIMSOLL_FAULTS": str(path)}
        with path.open("r+b") as file:
            self._head = mmap.mmap(file.fileno(), HEAD.size)
        self._round = 0

    def arm(self):
        self._round += 1
        self._head[4:8] = struct.pack("i", self._round)
        self._head[0] = KINDS[self.kind]

    def disarm(self):
        """Returns whether something was refused since arm()."""
        has_refused = self._head[0] == 0
        self._head[0] = 0
        return has_refused

    def take_left_bytes(self):
        """In the ledgers of the processes that have ended since, or None if there were none."""
        _, _, ended_ledgers, left_bytes = HEAD.unpack(self._head)
        self._head[8:] = bytes(HEAD.size - 8)
        return left_bytes if ended_ledgers else None

    def describe(self, log):
        """The functions in which the last refusal happened, and what the program said after it."""
        last = log.rpartition("injected at:\n")[2]
        offsets = re.findall(r"faulty/plimsoll\(\+(0x\w+)\)", last)
        command = ["addr2line", "-Cfpe", self.bin_dir / "plimsoll", *offsets]
        lines = subprocess.run(command, capture_output=True, text=True, input="").stdout
        names = [line.replace("plimsoll::", "")[:90] for line in lines.splitlines()]
        return "\n".join([*(f"  in {it}" for it in names if "faults::" not in it), said(last)])


def said(log):
    return re.sub(r"injected at:\n|.*\[0x\w+\]\n", "", log)
