"""`_launch.py PARENT PROGRAM ARGUMENT...` becomes a program that is killed when its parent ends."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)):
        sys.exit(f"error: cannot tie the server to its replica: {os.strerror(ctypes.get_errno())}")
    if os.getppid() != int(sys.argv[1]):
        sys.exit("error: the replica ended before its server began")
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it
    os.execv(sys.argv[2], sys.argv[2:])
