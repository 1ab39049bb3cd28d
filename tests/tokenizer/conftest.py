import json
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.tokenizer.styles import trained


@pytest.fixture(scope="session")
def document_of():
    """The content of tokenizer.json, for a hub id or for a style to train."""

    def find(name):
        if "/" not in name:
            return trained(name)
        return json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())

    return find


@pytest.fixture
def probe(bin_dir, tmp_path):
    """Loads a tokenizer and sends it requests. Returns the reply to the loading, then theirs."""

    def run(document, requests=()):
        path = tmp_path / "tokenizer.json"
        path.write_text(json.dumps(document))
        lines = "".join(json.dumps(request) + "\n" for request in [{"load": str(path)}, *requests])
        output = subprocess.check_output(
            [bin_dir / "tokenizer_probe"], input=lines.encode(), timeout=300
        )
        replies = [json.loads(line) for line in output.splitlines()]
        assert "error" not in replies[0]
        return replies

    return run
