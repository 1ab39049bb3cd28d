#!/usr/bin/env bash
# Installs what a task needs on Debian or Ubuntu. Does nothing when it is all there.
#   setup.sh build   the compiler and libraries
#   setup.sh test    those, GoogleTest, and a Python environment with the reference implementations
#   setup.sh lint    clang-format, clang-tidy, and that Python environment
#   setup.sh sanitize  the libraries, GoogleTest, and clang with its sanitizers and libFuzzer
set -euo pipefail

scripts_dir=$(cd "$(dirname "$0")" && pwd)
python_env=${PLIMSOLL_PYTHON_ENV:-${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll/python}
task=${1:-}
lists_updated=false

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
  dpkg-query -W -f='${Status}' "$1" 2>/dev/null | grep -q 'ok installed'
}

# Each argument is a package, or several in order of preference, joined by '|'.
install_packages() {
  local missing=() choices choice
  if ! command -v apt-get >/dev/null; then
    echo "setup: no apt-get here, so these packages are assumed to be present: $*" >&2
    return
  fi
  for choices in "$@"; do
    for choice in ${choices//|/ }; do
      is_installed "$choice" && continue 2
    done
    if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
      echo "setup: ${choices//|/ or } is missing, and only root can install it. As root, run: $0 $task" >&2
      exit 1
    fi
    if ! $lists_updated; then
      as_root apt-get update -qq
      lists_updated=true
    fi
    for choice in ${choices//|/ }; do
      apt-cache show "$choice" 2>/dev/null | grep '^Version:' >/dev/null && break
    done
    missing+=("$choice")
  done
  [ ${#missing[@]} -eq 0 ] && return
  echo "setup: installing ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_tools() {
  install_packages g++ cmake ninja-build ccache pkg-config ca-certificates \
    python3-dev python3-pip python3-venv \
    'libboost1.83-dev|libboost1.81-dev|libboost1.88-dev|libboost1.90-dev' libcurl4-openssl-dev libfmt-dev \
    libpcre2-dev libssl-dev libutf8proc-dev libyaml-dev nlohmann-json3-dev \
    libjpeg-dev libpng-dev libwebp-dev zlib1g-dev libprotobuf-dev protobuf-compiler \
    libnghttp2-dev
}

install_python_env() {
  local requirements=$scripts_dir/test-requirements.txt stamp=$python_env/requirements.txt
  cmp -s "$requirements" "$stamp" && return
  # Only an environment that this script began is ever replaced.
  if [ -e "$python_env" ] && [ ! -e "$python_env.made-by-plimsoll" ]; then
    echo "setup: $python_env exists and is not ours. Set PLIMSOLL_PYTHON_ENV to a new folder." >&2
    exit 1
  fi
  echo "setup: making the Python test environment in $python_env"
  rm -rf "$python_env"
  mkdir -p "$(dirname "$python_env")"
  touch "$python_env.made-by-plimsoll"
  if command -v micromamba >/dev/null; then
    # conda-forge's CPU build of PyTorch is a tenth of the size of PyPI's.
    micromamba create -q -y -p "$python_env" -c conda-forge python=3.12 pip pytorch-cpu
  else
    python3 -m venv "$python_env"
    "$python_env/bin/python" -m pip install -q torch
  fi
  "$python_env/bin/python" -m pip install -q -r "$requirements"
  cp "$requirements" "$stamp"
}

case "$task" in
  build) install_build_tools ;;
  test)
    install_build_tools
    install_packages libgtest-dev libgmock-dev
    install_python_env
    ;;
  lint)
    install_build_tools
    install_packages git 'clang-format-22|clang-format-19' 'clang-tidy-22|clang-tidy-19'
    install_python_env
    ;;
  sanitize)
    install_build_tools
    install_packages libgtest-dev libgmock-dev 'clang-22|clang-19'
    llvm=$(is_installed clang-22 && echo 22 || echo 19)
    install_packages "libclang-rt-$llvm-dev" "lld-$llvm" "llvm-$llvm"
    ;;
  *)
    echo "usage: $0 build|test|lint|sanitize" >&2
    exit 2
    ;;
esac
