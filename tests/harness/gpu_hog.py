"""Another process that takes all of a GPU's free memory through PyTorch, as a trainer might."""

import contextlib
import select
import subprocess
import sys

SMALLEST_BYTES = 2**19  # above 1 MiB, PyTorch asks the driver for 20 MiB at least


class Hog:
    def __init__(self, process):
        self._process = process
        self.pid = process.pid

    def _tell(self, order):
        self._process.stdin.write(f"{order}\n")
        self._process.stdin.flush()
        answer = self._process.stdout.readline()
        assert answer, "the hog has died"
        return int(answer)

    def take(self):
        """Takes all that is free, and from now on all that is freed. Returns the bytes left."""
        return self._tell("take")

    def leave(self, free_bytes):
        """Takes, once, all that is free beyond so many bytes. Returns the bytes left."""
        return self._tell(f"leave {free_bytes}")

    def let_go(self):
        return self._tell("let go")

    def end(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def gpu_hog():
    """It has its context, and takes nothing more until it is told to."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as process:
        hog = Hog(process)
        try:
            hog.let_go()
            yield hog
        finally:
            hog.end()


def main():
    import torch

    held = []

    def take_all():
        size_bytes = torch.cuda.mem_get_info()[0]
        while size_bytes >= SMALLEST_BYTES:
            try:
                held.append(torch.empty(size_bytes, dtype=torch.uint8, device="cuda"))
            except torch.cuda.OutOfMemoryError:
                size_bytes //= 2

    while order := sys.stdin.readline().strip():
        if order == "take":
            take_all()
        elif order.startswith("leave "):
            size_bytes = torch.cuda.mem_get_info()[0] - int(order.split()[1])
            held.append(torch.empty(max(size_bytes, 0), dtype=torch.uint8, device="cuda"))
        else:
            held.clear()
            torch.cuda.empty_cache()
        print(torch.cuda.mem_get_info()[0], flush=True)
        while order == "take" and not select.select([sys.stdin], [], [], 0.002)[0]:
            take_all()


if __name__ == "__main__":
    main()
