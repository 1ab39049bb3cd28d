"""Large packages that only slow tests need, each in a folder outside the tests' environment."""

import os
import subprocess
import sys
from pathlib import Path


def install(name, requirement):
    """The folder to put on PYTHONPATH. It is kept between runs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache / "plimsoll" / name
    if not (home / "installed").exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", home]
        subprocess.run([*pip, requirement], check=True)
        (home / "installed").touch()
    return home
