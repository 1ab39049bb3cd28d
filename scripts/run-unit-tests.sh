#!/usr/bin/env bash
# Runs every GoogleTest program of a build folder, showing failures and how many tests skipped why.
set -uo pipefail

status=0
for program in "${1:?usage: $0 BUILD_DIR}"/bin/*_test; do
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
