import json
import subprocess

import pytest


@pytest.fixture(scope="module")
def probe(bin_dir):
    """Renders one request, as probe/chat_probe.cc describes; `text` is the joined spans."""
    with subprocess.Popen(
        [bin_dir / "chat_probe"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def render(folder, **request):
            process.stdin.write(json.dumps({"folder": str(folder), **request}).encode() + b"\n")
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
            if "spans" in reply:
                reply["text"] = "".join(text for text, _ in reply["spans"])
            return reply

        yield render
