import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def bin_dir():
    return Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")).resolve() / "bin"


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small instruction-tuned model from the hub."""
    from huggingface_hub import snapshot_download

    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download(REAL_MODEL, allow_patterns=patterns))
