"""The `plimsoll` command, which becomes the program that is installed inside this package."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from ._loader import explain_load_failure, find_program


def main() -> NoReturn:
    try:
        program = find_program()
    except FileNotFoundError as error:
        sys.exit(f"error: {error}")
    try:
        # After the exec, nobody is left to explain why the program does not load.
        trial = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if explanation := explain_load_failure(trial.stderr.decode(errors="replace")):
            sys.exit(f"error: {explanation}")
        # Python ignores these, and the program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        # The program answers to a link of Triton's name too.
        name = "tritonserver" if Path(sys.argv[0]).name == "tritonserver" else "plimsoll"
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"error: cannot run {program}: {error.strerror}\n  install the package again")


if __name__ == "__main__":
    main()
