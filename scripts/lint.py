#!/usr/bin/env python3
"""Run clang-format, clang-tidy, ruff and mypy over the repository, or over the given paths."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PASSED_STAMPS = CACHE_HOME / "plimsoll" / "clang-tidy"
LOCAL_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def llvm_tool(name: str) -> str:
    for candidate in (f"{name}-22", f"{name}-19", name):
        if path := shutil.which(candidate):
            return path
    sys.exit(f"{name} is not installed: run scripts/setup.sh lint")


def passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def source_files(paths: list[str]) -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [ROOT / name for name in names if (ROOT / name).exists()]


def with_local_includes(source: Path) -> list[Path]:
    found = [source]
    for file in found:
        for name in LOCAL_INCLUDE.findall(file.read_text()):
            for header in (ROOT / "src" / name, ROOT / "tests" / name):
                if header.exists() and header not in found:
                    found.append(header)
    return found


def tidy(source: Path, build_dir: Path, command: str) -> bool:
    """Check one file, unless these very sources have passed with these flags before."""
    tool = llvm_tool("clang-tidy")
    flags = [word for word in shlex.split(command) if word.startswith(("-D", "-W", "-std"))]
    digest = hashlib.sha256(f"{tool} {flags}".encode())
    for file in (ROOT / ".clang-tidy", *with_local_includes(source)):
        digest.update(file.read_bytes())
    stamp = PASSED_STAMPS / digest.hexdigest()
    if stamp.exists():
        return True
    arguments = ["--quiet", "--extra-arg=-Wno-error", "--extra-arg=-Wno-unknown-warning-option"]
    result = subprocess.run(
        [tool, "-p", build_dir, *arguments, source], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    PASSED_STAMPS.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    return True


def tidy_all(files: list[Path], build_dir: Path, jobs: int) -> bool:
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    sources = [file for file in files if file.suffix == ".cc" and file in commands]
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda file: tidy(file, build_dir, commands[file]), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--fix", action="store_true", help="reformat instead of complaining")
    args = parser.parse_args()

    files = source_files(args.paths)
    cxx = [file for file in files if file.suffix in (".cc", ".h", ".cu", ".cuh")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if ROOT / "tests" not in file.parents]
    results = []
    if cxx:
        mode = ["-i"] if args.fix else ["--dry-run", "--Werror"]
        results.append(passes(llvm_tool("clang-format"), *mode, *cxx))
        results.append(tidy_all(cxx, args.build_dir.resolve(), args.jobs))
    if python:
        ruff = (sys.executable, "-m", "ruff")
        results.append(passes(*ruff, "format", *([] if args.fix else ["--check"]), *python))
        results.append(passes(*ruff, "check", *(["--fix"] if args.fix else []), *python))
    if typed:
        results.append(passes(sys.executable, "-m", "mypy", *typed))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
