#!/bin/sh
# Make a failing test suite pass without touching its tests. In a checkout: fix-tests.sh RESULTS
# Pass or fail, that folder gets result.json, fix.patch and the log. Exit 0 means that CHECK passed.
set -eu
mkdir -p -- "${1:?name a folder for the results, outside the checkout}"

printf '%s\n' "${TASK:-The tests fail. Find the cause and fix it.}" | acp-harness run - --json \
    --setup "${SETUP:-python3 -m venv .venv && .venv/bin/pip install pytest --editable .}" \
    --check "${CHECK:-.venv/bin/python -m pytest -q}" \
    --protect tests --protect 'test_*.py' --protect '*_test.py' --protect conftest.py \
    --protect '*pytest.ini' --protect '*pytest.toml' --protect pyproject.toml \
    --protect setup.cfg --protect tox.ini --protect .venv --allow-adding 'test_*.py' \
    --attempts 3 --max-steps 100 --timeout 1500 --revert-on-failure \
    --report-changes --diff "$1/fix.patch" --home "$1/home" > "$1/result.json"
