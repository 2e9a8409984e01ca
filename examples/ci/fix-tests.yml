# Copy this file to .github/workflows/, and fix-tests.sh to .github/.
name: Fix the tests

on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is told
        default: The tests fail. Find the cause and fix it.

permissions:
  contents: read

jobs:
  fix:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false # the agent can read the checkout

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Allow the namespaces that the full sandbox needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install acp-harness, and what the tests need
        run: |
          pipx install "git+https://git.example/you/acp-harness.git" # where you keep it
          python -m pip install pytest --editable .

      - name: Fix
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }} # through a variable, never into the script's text
          CHECK: python -m pytest -q
        run: |
          acp-harness doctor
          sh .github/fix-tests.sh "$RUNNER_TEMP/fix"

      - name: Upload the result, the patch and the log
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: fix
          path: ${{ runner.temp }}/fix
