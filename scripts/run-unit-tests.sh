#!/usr/bin/env bash
# Runs the named GoogleTest programs of a build folder, or all of them, showing failures and how many
# tests skipped why.
set -uo pipefail

bin_dir=${1:?usage: $0 BUILD_DIR [PROGRAM...]}/bin
shift
programs=("${@/#/$bin_dir/}")
[ $# -eq 0 ] && programs=("$bin_dir"/*_test)

status=0
for program in "${programs[@]}"; do
  echo "== $(basename "$program")"
  if output=$("$program" --gtest_brief=1 2>&1); then
    grep -A1 ': Skipped$' <<<"$output" | grep -vE ': Skipped$|^--$' | sort | uniq -c |
      sed -E 's/^ *([0-9]+) /SKIPPED \1: /'
    grep -E '^\[ +(PASSED|SKIPPED) +\]' <<<"$output"
  else
    echo "$output"
    status=1
  fi
done
exit $status
