#!/usr/bin/env bash
# Prints the compute capabilities of this machine's usable GPUs as CMake spells them: "86;90a".
set -u
nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
  awk -F. '/^[0-9]+\.[0-9]+$/ && $1 >= 8 { print $1 $2 ($0 == "9.0" ? "a" : "") }' |
  sort -u | paste -sd ';'
