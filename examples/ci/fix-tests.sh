#!/bin/sh
# Make a failing test suite pass without touching the tests. Run it in a checkout:
#
#   CHECK='python -m pytest -q' fix-tests.sh RESULTS_FOLDER
#
# It leaves result.json, fix.patch and the log there. Exit 0 means that CHECK passed.
set -eu

results=${1:?name a folder for the results, outside the checkout}
mkdir -p -- "$results"
export ACP_HARNESS_HOME="$results/home"
base=$(git rev-parse HEAD)

printf '%s\n' "${TASK:-The tests fail. Find the cause and fix it.}" | acp-harness run - --json \
    --check "${CHECK:-python -m pytest -q}" \
    --protect tests --protect 'test_*.py' --protect '*_test.py' --protect conftest.py \
    --protect '*pytest.ini' --protect '*pytest.toml' --protect pyproject.toml \
    --protect setup.cfg --protect tox.ini \
    --report-changes --max-steps 100 --timeout 1500 \
    > "$results/result.json"

# In the sandbox too, since git runs programs that a checkout's contents can name.
# shellcheck disable=SC2016
acp-harness sandbox -- sh -c 'git add --all && git diff --cached --binary "$1"' sh "$base" \
    < /dev/null > "$results/fix.patch"
