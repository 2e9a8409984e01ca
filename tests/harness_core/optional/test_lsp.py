import json
import sys
from pathlib import Path

import pytest

from conformance.model import bash, call, calls, say

JEDI = [str(Path(sys.executable).with_name("jedi-language-server"))]  # publishes diagnostics
RUFF = [str(Path(sys.executable).with_name("ruff")), "server"]  # is asked for them


def lsp_session(harness, command, seconds=60):
    server = f'{{ command = {json.dumps(command)}, extensions = {{ ".py" = "python" }} }}'
    config = f"{{ seconds = {seconds}, servers = [{server}] }}"
    patch = harness.patch(f'[[rows]]\nid = "lsp"\nconfig = {config}')
    return harness.session(*patch, "--readable", sys.prefix, "--readable", sys.base_prefix)


def ask(operation, file_path, **more):
    return call("lsp", operation=operation, file_path=file_path, **more)


def results(harness, session, *asked):
    harness.model.will(calls(*asked), say("Done."))
    session.wait(session.start_prompt(), timeout=120)
    return harness.model.last_request.tool_results[-len(asked) :]


def test_a_real_server_finds_definitions_and_references(harness):
    harness.write("shapes.py", "\ufeff# Shapes\r\ndef area(side):\r\n    return side * side\r\n")
    harness.write("a b/main.py", "from shapes import area\nprint('😀😀😀😀😀😀', area(2))\n")
    secret = harness.user_home / "secret.py"
    secret.write_text("x = 1")

    definition, references, absent, other, hidden = results(
        harness,
        lsp_session(harness, JEDI),
        ask("definition", "a b/main.py", line=2, symbol="area"),
        ask("references", "shapes.py", line=2, symbol="area"),
        ask("definition", "shapes.py", line=1, symbol="area"),
        ask("diagnostics", "notes.txt"),
        ask("diagnostics", str(secret)),
    )

    assert definition == "shapes.py:2: def area(side):"
    places = [line.rsplit(": ", 1)[0] for line in references.splitlines()]
    assert places == ["a b/main.py:1", "a b/main.py:2", "shapes.py:2"]
    assert "not on line 1" in absent
    assert "no language server" in other
    assert "Permission denied" in hidden


@pytest.mark.parametrize("command", [JEDI, RUFF], ids=["pushed", "pulled"])
def test_diagnostics_follow_the_file(harness, command):
    harness.write("a.py", "x = 1\ndef broken(:\n")
    check = ask("diagnostics", "a.py")

    broken, again, _, fixed = results(
        harness, lsp_session(harness, command), check, check, bash("echo 'x = 1' > a.py"), check
    )

    assert broken.startswith("a.py:2: error: ")
    assert (again, fixed) == (broken, "None found.")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("touch ../escaped; echo no licence >&2", "no licence"),
        ("sleep 300", "no answer in 2 s"),
        ("yes", "bad message"),
        (r"printf 'Content-Length: 999999999\r\n\r\n'; yes", "over 16 MiB"),
    ],
)
def test_a_dead_slow_or_flooding_server_is_a_confined_tool_error(harness, script, cause):
    harness.write("a.py", "")
    session = lsp_session(harness, ["sh", "-c", script], seconds=2)

    assert cause in results(harness, session, ask("diagnostics", "a.py"))[0]
    assert not (harness.root / "escaped").exists()


def test_cancel_reaches_the_server(harness):
    harness.write("a.py", "")
    harness.model.will(ask("diagnostics", "a.py"))
    session = lsp_session(harness, ["sh", "-c", "cat > heard"])
    prompt = session.start_prompt()
    harness.wait_for_file("heard")
    harness.wait_until(lambda: "initialize" in harness.read("heard"))

    session.cancel()

    assert session.wait(prompt, timeout=5)["stopReason"] == "cancelled"
    harness.wait_until(lambda: "$/cancelRequest" in harness.read("heard"))
