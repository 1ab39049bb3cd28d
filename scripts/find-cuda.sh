#!/usr/bin/env bash
#   find-cuda.sh compiler               prints the newest nvcc that can build the plug-in, if any
#   find-cuda.sh architectures [NVCC]   prints what it can build for the GPUs present: "86;90a"
#   find-cuda.sh supported [NVCC]       prints what it can build of all supported cards
# A GPU that is left out gets a warning, and the build goes on for the CPU.
set -u

oldest_release=12.3
supported=(80 86 89 90a 100 120)

find_compiler() {
  local nvcc release
  for nvcc in "$(command -v nvcc)" /usr/local/cuda/bin/nvcc /usr/local/cuda-*/bin/nvcc; do
    [ -x "$nvcc" ] || continue
    release=$("$nvcc" --version | sed -nE 's/.*release ([0-9]+\.[0-9]+).*/\1/p')
    printf '%s\n' "$oldest_release" "$release" | sort -CV && echo "$release $nvcc"
  done | sort -s -k1,1Vr | head -n 1 | cut -d ' ' -f 2-
}

knows_capability() {
  [ -n "$1" ] && "$1" --list-gpu-arch | grep -qx "compute_$2"
}

find_supported() {
  local nvcc=${1:-} architecture
  for architecture in "${supported[@]}"; do
    if knows_capability "$nvcc" "${architecture%a}"; then
      echo "$architecture"
    else
      echo "warning: GPU architecture $architecture is left out, as no nvcc here knows it" >&2
    fi
  done | paste -sd ';'
}

find_architectures() {
  local nvcc=${1:-} capability
  for capability in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -E '^[0-9]+\.[0-9]+$' | sort -u); do
    if [ "${capability%.*}" -lt 8 ]; then
      echo "warning: a GPU of compute capability $capability is left out: 8.0 is the oldest" >&2
    elif [ -z "$nvcc" ]; then
      echo "warning: the GPU is left out: install CUDA $oldest_release or later, and build again" >&2
    elif ! knows_capability "$nvcc" "${capability/./}"; then
      echo "warning: the GPU is left out: $nvcc is too old for compute capability $capability" >&2
    elif [ "$capability" = 9.0 ]; then
      echo 90a
    else
      echo "${capability/./}"
    fi
  done | paste -sd ';'
}

case "${1:-}" in
  compiler) find_compiler ;;
  architectures) find_architectures "${2:-}" ;;
  supported) find_supported "${2:-}" ;;
  *)
    echo "usage: $0 compiler | architectures [NVCC] | supported [NVCC]" >&2
    exit 2
    ;;
esac
