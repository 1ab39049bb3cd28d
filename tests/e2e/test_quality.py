"""What quantising at load loses on a real model, measured by bench/quality.py."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

ROOT = Path(__file__).resolve().parents[2]


def test_quantising_at_load_keeps_the_models_predictions(bin_dir, real_model):
    command = [sys.executable, ROOT / "bench" / "quality.py", real_model, ROOT / "LICENSE"]
    command += ["--probe", bin_dir / "quality_probe", "--variants", "int8,int4", "--json"]
    command += ["--windows", "4", "--window-tokens", "64", "--threads", "1"]
    scores = json.loads(subprocess.check_output(command))

    assert 0 < fmean(scores["int8"]["divergences"]) < 0.005
    assert scores["int4"]["bits_per_weight"] <= 5
    # It is 0.175, and 0.21 if quiet columns are not raised.
    assert fmean(scores["int4"]["divergences"]) < 0.195
