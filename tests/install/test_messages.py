"""A missing library or package is named, with the command that installs it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def package(tmp_path):
    """A copy of the Python sources, without the compiled parts."""
    ignored = shutil.ignore_patterns("*.so", "bin", "lib", "__pycache__")
    return shutil.copytree(ROOT / "python/plimsoll", tmp_path / "plimsoll", ignore=ignored)


def compile_c(source, output, *flags):
    output.parent.mkdir(exist_ok=True)
    command = ["cc", "-x", "c", "-", "-x", "none", "-o", output, *flags]
    subprocess.run(command, input=source, text=True, check=True)


def link_against_absent(soname, output, *flags):
    library = output.parent / "absent.so"
    compile_c("void absent(void) {}", library, "-shared", "-fPIC", f"-Wl,-soname,{soname}")
    compile_c("void absent(void); int main(void) { absent(); }", output, "-fPIC", library, *flags)
    library.unlink()


def python(package, *arguments):
    return run(sys.executable, "-E", "-S", *arguments, cwd=package.parent)


# No system has these versions.
@pytest.mark.parametrize(
    ("soname", "advice"),
    [
        ("libcurl.so.94", "sudo apt-get install libcurl94"),
        ("libcrypto.so.93", "sudo apt-get install libssl93"),
        ("libpcre2-8.so.90", "sudo apt-get install libpcre2-8-90"),
        ("libother.so.91", "apt-file search libother.so.91"),
    ],
)
def test_a_missing_library_names_its_package(package, soname, advice):
    module = package / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    link_against_absent(soname, module, "-shared")
    link_against_absent(soname, package / "bin/plimsoll")

    imported = python(package, "-c", "import plimsoll; plimsoll.LLM('model')")
    assert f"ImportError: Plimsoll needs the system library {soname}" in imported.stderr
    assert advice in imported.stderr

    started = python(package, "-m", "plimsoll", "ps")
    assert started.returncode == 1
    assert started.stderr.startswith(f"error: Plimsoll needs the system library {soname}")
    assert advice in started.stderr


def test_a_library_that_is_too_old_is_named(package):
    library = package / "bin/libold.so.1"

    def build_library(version):
        script = package / "versions"
        script.write_text(f"{version} {{ global: *; }};")
        compile_c("void f(void) {}", library, "-shared", "-fPIC", f"-Wl,--version-script,{script}")

    build_library("OLD_2.0")
    compile_c("void f(void); int main(void) { f(); }", package / "bin/plimsoll", library)
    build_library("OLD_1.0")
    started = python(package, "-m", "plimsoll")
    assert started.returncode == 1
    assert started.stderr.startswith("error: this build of Plimsoll needs OLD_2.0, and the libold")


def test_the_command_becomes_the_program(package):
    source = r"""
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char** words) {
          printf("%d %d %s", getppid(), signal(SIGPIPE, SIG_DFL) == SIG_DFL, words[count - 1]);
          return 7;
        }
    """
    compile_c(source, package / "bin/plimsoll")
    started = python(package, "-m", "plimsoll", "run", "two words")
    assert (started.returncode, started.stdout) == (7, f"{os.getpid()} 1 two words")


def test_sources_that_were_never_built_say_so(package):
    imported = python(package, "-c", "import plimsoll; plimsoll.LLM('model')")
    started = python(package, "-m", "plimsoll")
    assert "pip install ." in imported.stderr
    assert "pip install ." in started.stderr
    assert "Traceback" not in started.stderr


def test_a_build_names_every_missing_package_at_once(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CURL", "fmt")]
    no_modules = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    result = run("cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden, env=no_modules)
    assert result.returncode != 0
    packages = (
        "libcurl4-openssl-dev libfmt-dev libpcre2-dev libutf8proc-dev libyaml-dev "
        "libjpeg-dev libpng-dev libwebp-dev libnghttp2-dev"
    )
    assert f"sudo apt-get install {packages}\n" in result.stderr
    assert result.stderr.count("CMake Error") == 1
    assert "Call Stack" not in result.stderr


def test_a_build_without_a_compiler_names_it(tmp_path):
    command = [shutil.which("cmake"), "-S", ROOT, "-B", tmp_path]
    result = run(*command, "-DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF", env={"PATH": "/bin"})
    assert result.returncode != 0
    assert "sudo apt-get install g++\n" in result.stderr
