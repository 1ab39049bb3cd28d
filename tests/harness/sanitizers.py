"""What changes when the programs under test are built with a sanitizer."""

import os
import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
BUILD_DIR = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")).resolve()


def is_sanitized():
    cache = BUILD_DIR / "CMakeCache.txt"
    return cache.exists() and bool(re.search(r"(?m)^PLIMSOLL_SANITIZER:\w+=.", cache.read_text()))


def skip_if_sanitized(reason="a sanitizer's own memory would be measured"):
    if is_sanitized():
        raise unittest.SkipTest(reason)  # the benchmarks use this harness without pytest


def report_into(folder):
    """A report must not pass for an expected error, nor go unseen in a server's log."""
    for name in ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]:
        os.environ[name] = f"{os.environ.get(name, '')}:exitcode=86:log_path={folder}/report"


def take_reports(folder):
    reports = ""
    for path in sorted(folder.iterdir()):
        reports += path.read_text(errors="replace")
        path.unlink()
    return reports
