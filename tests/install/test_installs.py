"""Each way to install, into a new virtual environment, and used after the sources are gone."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
# Their sonames are the same on Debian 12 and 13 and on Ubuntu 24.04.
STABLE_LIBRARIES = re.compile(
    r"lib(c|m|gcc_s|stdc\+\+|curl|crypto|pcre2-8|png16|nghttp2|z|cuda|cublasLt)\.so\.\d+"
    r"|ld-linux.*"
)


def run(*command, cwd, env=None):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | (env or {}), capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    return result.stdout


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own, with nothing built."""
    folder = tmp_path / "checkout"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run("git", *identity, "commit", "--no-gpg-sign", "-m", "Copy", cwd=folder)
    return folder


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    yield tmp_path / "venv"
    shutil.rmtree(tmp_path / "venv")  # cuBLAS is large


@pytest.fixture
def build_env(bin_dir):
    """With the flags of the build under test, so that ccache has nearly every object."""
    cache = (bin_dir.parent / "CMakeCache.txt").read_text()
    werror = re.search(r"^PLIMSOLL_WERROR:BOOL=(.*)$", cache, re.MULTILINE)[1]
    return {"CMAKE_ARGS": f"-DPLIMSOLL_WERROR={werror}"}


def package_folder(venv):
    (folder,) = venv.glob("lib/python*/site-packages/plimsoll")
    return folder


def check_installation(venv, real_model):
    elsewhere = venv.parent / "elsewhere"
    elsewhere.mkdir()
    python, program = venv / "bin/python", venv / "bin/plimsoll"

    version = re.search(r"project\(plimsoll VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[
        1
    ]
    assert version in run(program, "--version", cwd=elsewhere).split()
    assert f"Version: {version}\n" in run(
        python, "-m", "pip", "show", "plimsoll-llm", cwd=elsewhere
    )
    assert json.loads(run(program, "plan", real_model, "--json", cwd=elsewhere))["fits"]

    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)[1]
    (elsewhere / "example.py").write_text(example)
    assert "Paris" in run(python, "example.py", cwd=elsewhere)

    package = package_folder(venv)
    assert (package / "py.typed").exists()
    (module,) = package.glob("_native*.so")
    for binary in (module, package / "bin/plimsoll", *package.glob("lib/*.so")):
        needed = re.findall(r"NEEDED.*\[(.+)\]", run("readelf", "-d", binary, cwd=elsewhere))
        assert "libc.so.6" in needed
        assert [name for name in needed if not STABLE_LIBRARIES.fullmatch(name)] == [], binary


def test_from_a_checkout(checkout, venv, build_env, real_model):
    run(venv / "bin/pip", "install", ".", cwd=checkout, env=build_env)
    shutil.rmtree(checkout)
    check_installation(venv, real_model)


def test_from_a_git_url(checkout, venv, build_env, real_model):
    run(venv / "bin/pip", "install", f"git+file://{checkout}", cwd=venv, env=build_env)
    shutil.rmtree(checkout)
    check_installation(venv, real_model)


def test_from_a_wheel(checkout, venv, build_env, real_model, tmp_path):
    nvcc = run("scripts/find-cuda.sh", "compiler", cwd=checkout).strip()
    variables = [f"WHEEL_DIR={tmp_path}", f"WHEEL_PYTHON={sys.executable}"]
    if nvcc:
        # `make test-all` compiles for the other architectures by itself.
        present = run("scripts/find-cuda.sh", "architectures", nvcc, cwd=checkout).strip()
        variables.append(f"CUDA_ARCHITECTURES={present or '90a'}")
    run("make", "wheel", *variables, cwd=checkout, env=build_env)
    shutil.rmtree(checkout)

    (wheel,) = tmp_path.glob("plimsoll_llm-*.whl")
    run(venv / "bin/pip", "install", f"{wheel}[cuda]", cwd=venv)
    check_installation(venv, real_model)

    plugin = package_folder(venv) / "lib/libplimsoll_cuda.so"
    assert plugin.exists() == bool(nvcc)
    if nvcc:
        libraries = run("ldd", plugin, cwd=venv, env={"LD_LIBRARY_PATH": ""})
        cublas = Path(re.search(r"libcublasLt\S* => (\S+)", libraries)[1])
        assert cublas.resolve().is_relative_to(venv.resolve())
        assert set(re.findall(r"(\S+) => not found", libraries)) <= {"libcuda.so.1"}
