"""guidellm, the vLLM project's load generator, runs against the real model with no errors."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.server import serve

pytestmark = pytest.mark.slow

VERSION = "0.8.1"
REQUESTS = 24


@pytest.fixture(scope="module")
def guidellm():
    """An environment of its own, kept between runs, which borrows this one's PyTorch."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache / "plimsoll" / f"guidellm-{VERSION}"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        # --system-site-packages would miss this environment's, if it is a venv itself.
        (packages,) = home.glob("lib/python*/site-packages")
        borrowed = [path for path in sys.path if path.endswith("site-packages")]
        (packages / "borrowed.pth").write_text("\n".join(borrowed))
        subprocess.run([home / "bin/pip", "install", "-q", f"guidellm=={VERSION}"], check=True)
        (home / "installed").touch()
    return home / "bin/guidellm"


@pytest.fixture(scope="module")
def server(bin_dir, real_model):
    with serve(bin_dir, real_model, "--device", "cpu") as server:
        yield server


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_every_request_succeeds(guidellm, server, route, tmp_path):
    report = tmp_path / "report.json"
    options = {
        "--backend": f"kind=openai_http,target={server.url},request_format={route}",
        "--profile": "kind=concurrent,streams=8",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": "kind=synthetic_text,prompt_tokens=64,output_tokens=16",
        "--output": f"kind=json,path={report}",
    }
    subprocess.run(
        [guidellm, "run", *(word for pair in options.items() for word in pair)],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        timeout=900,
        check=True,
    )
    (benchmark,) = json.loads(report.read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert (totals["successful"], totals["errored"], totals["incomplete"]) == (REQUESTS, 0, 0)
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == 16
