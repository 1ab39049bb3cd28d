"""Programs that only slow tests need, from the system's own packages."""

import os
import shutil
import subprocess

import pytest


def require_program(name):
    """Its path. It is installed from the package of that name, if it is missing."""
    if not shutil.which(name):
        as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        may_install = not as_root or (
            shutil.which("sudo") and subprocess.run([*as_root, "true"], check=False).returncode == 0
        )
        if not (shutil.which("apt-get") and may_install):
            pytest.skip(f"{name} is missing, and installing it takes apt-get and root")
        apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=True)
        offer = subprocess.run(["apt-cache", "show", name], capture_output=True, check=False)
        if b"\nVersion:" not in offer.stdout:
            pytest.skip(f"{name} is missing, and this system has no package of it")
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", name], check=True)
    return shutil.which(name)
