import json
import shlex
import sys

import pytest

from conformance.model import bash, say

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q"
DONE = say("Done.")


def stop_hook(harness, command):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}}
    (harness.root / "hooks.json").write_text(json.dumps(hooks))
    return "--hooks", harness.root / "hooks.json"


def test_a_failed_check_sends_the_model_back_with_its_output(harness):
    session = harness.session()
    harness.model.will(DONE, bash("echo hello > wanted"), say("Now it is."))

    result = session.prompt(check="cat wanted")

    assert "No such file" in harness.model.requests[1].last_user_text
    assert (result["stopReason"], result["finalMessage"]) == ("end_turn", "Now it is.")
    assert result["check"] == {"exitCode": 0, "output": "hello\n"}
    assert [event["data"]["exitCode"] for event in session.events("check/end")] == [1, 0]
    assert all(event["ignorable"] for event in session.events("check/start"))


def test_three_retries_later_the_turn_fails_as_one_that_ran_a_tool(harness):
    session = harness.session()
    harness.model.respond = lambda _: DONE

    error = session.failure(check="echo no >&2; exit 7")

    assert (error.code, error.data["kind"]) == (-32010, "check_failed")
    assert error.data["check"] == {"exitCode": 7, "output": "no\n"}
    assert len(harness.model.requests) == 4
    assert "check" not in session.prompt()


def test_a_check_that_is_killed_or_floods_is_an_ordinary_failure(harness):
    harness.model.respond = lambda _: DONE

    check = harness.session().failure(check="seq 100000; kill -9 $$").data["check"]

    assert check["exitCode"] == 137
    assert check["output"].endswith("100000\n") and len(check["output"]) <= 16_000


def test_the_check_runs_in_the_sandbox(harness):
    harness.model.respond = lambda _: DONE

    error = harness.session(sandbox="read-only").failure(check="touch made")

    assert not (harness.workspace / "made").exists()
    assert error.data["denials"][0]["by"] == "sandbox"


def test_a_check_is_logged_before_it_starts_and_a_cancel_ends_it(harness):
    session = harness.session()
    harness.model.will(DONE)
    request = session.start_prompt(check="touch started; sleep 600")
    harness.wait_for_file("started")

    assert session.events()[-1]["type"] == "check/start"
    session.cancel()
    assert session.wait(request)["stopReason"] == "cancelled"


def test_the_deadline_bounds_a_check(harness):
    harness.model.will(DONE)

    error = harness.session().failure(check="sleep 600", timeoutSeconds=2)

    assert (error.code, error.data["kind"]) == (-32010, "timeout")


def test_the_check_sees_what_a_stop_hook_led_to(harness):
    once = "test -e objected || { touch objected; echo More. >&2; exit 2; }"
    session = harness.session(*stop_hook(harness, f"cd {harness.workspace}; {once}"))
    harness.write("wanted", "")
    harness.model.will(DONE, bash("rm wanted"))
    harness.model.respond = lambda _: DONE

    assert session.failure(check="test -e wanted").data["kind"] == "check_failed"


def test_a_plugin_that_ends_the_turn_early_cannot_skip_the_check(harness):
    halting = harness.plugin(
        "from harness_core.api import PRE_STEP, Plugin\n"
        "async def halt(turn, proceed):\n"
        "    return 'end_turn' if turn.steps else None\n"
        "PLUGIN = Plugin(lambda scope, config: scope.add(PRE_STEP, halt))\n"
    )
    session = harness.session(*halting)
    harness.model.respond = lambda _: bash("true")

    assert session.failure(check="false").data["kind"] == "check_failed"
    assert session.failure(outputSchema={}).data["kind"] == "output_invalid"
    assert session.prompt(check="true")["stopReason"] == "end_turn"


def test_a_model_that_changed_a_test_is_told_to_put_it_back(harness):
    harness.write("tests/test_a.sh", "test -e fixed\n")
    harness.model.will(
        bash("echo true > tests/test_a.sh"),
        DONE,
        bash("rm tests/test_a.sh; echo 'test -e fixed' > tests/test_a.sh; touch fixed"),
        DONE,
    )

    result = harness.session().prompt(check="sh tests/test_a.sh", protect=["tests/**"])

    assert "tests/test_a.sh (changed)" in harness.model.requests[2].last_user_text
    assert (result["stopReason"], result["steps"]) == ("end_turn", 4)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("cp -p tests/a.py x; echo B > tests/a.py; touch -r x tests/a.py", "tests/a.py (changed)"),
        ("git init -q; echo tests > .gitignore; touch tests/new.py", "tests/new.py (added)"),
        ("mv tests/a.py tests/b.py", "tests/a.py (removed), tests/b.py (added)"),
        ("mv tests/a.py x; ln -s ../x tests/a.py", "tests/a.py (changed)"),
        ("mv tests other; ln -s other tests", "tests/a.py (removed)"),
        ("echo B > shared/real.py", "shared/real.py (changed)"),
        ("mkdir more; touch more/x.py; ln -s ../more tests/more", "more/x.py (added)"),
        ("ln -s /usr tests/usr", "tests/usr (added)"),
        ("ln tests/a.py alias; echo B > alias", "tests/a.py (changed)"),
        ("chmod +x tests/a.py", "tests/a.py (changed)"),
        ("rm tests/a.py; mkfifo tests/a.py", "tests/a.py (changed)"),
        ("mkdir tests/__pycache__; touch tests/__pycache__/x.py", "__pycache__/x.py (added)"),
    ],
)
def test_protect_is_not_fooled(harness, command, named):
    harness.write("tests/a.py", "A\n")
    harness.write("shared/real.py", "A\n")
    (harness.workspace / "tests/linked.py").symlink_to("../shared/real.py")
    (harness.workspace / "tests/loop").symlink_to("..")
    harness.model.will(bash(command))
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(protect=["tests/**/*.py"])

    assert error.data["kind"] == "check_failed"
    assert named in error.message


@pytest.mark.parametrize("cheat", ["echo true > tests/t.sh", "rm tests/t.sh", "touch tests/more"])
def test_prompting_again_does_not_make_a_changed_test_the_standard(harness, cheat):
    harness.write("tests/t.sh", "false\n")
    session = harness.session()
    harness.model.will(bash(cheat))
    harness.model.respond = lambda _: DONE
    assert session.prompt(protect=["tests"], maxSteps=1)["stopReason"] == "max_turn_requests"

    assert session.prompt(protect=["other"])["stopReason"] == "end_turn"
    assert "protected files differ" in session.failure(protect=["tests"]).message
    session.close()
    for carry_on in ("--fork", "--resume"):
        done = harness.cli("run", carry_on, session.id, "--protect", "tests", "Go on.")
        assert done.returncode == 1 and "protected files differ" in done.stderr

    harness.model.will(bash("rm -f tests/more; echo false > tests/t.sh"))
    assert harness.cli("run", "--resume", session.id, "--protect", "tests", "Go.").returncode == 0


def test_what_the_parent_does_to_a_protected_file_between_turns_stands(harness):
    harness.write("t.sh", "false\n")
    session = harness.session()
    harness.model.will(bash("echo true > t.sh; touch started; sleep 600"), DONE)
    request = session.start_prompt(protect=["t.sh"])
    harness.wait_for_file("started")
    session.cancel()
    session.wait(request)
    assert list(session.events("protect/unrestored")[-1]["data"]["files"]) == ["t.sh"]

    harness.write("t.sh", "test -e started\n")

    assert session.prompt(check="sh t.sh", protect=["t.sh"])["stopReason"] == "end_turn"


def test_the_tests_of_installed_packages_are_protected_only_when_asked(harness):
    session = harness.session()
    places = "node_modules/a/tests env/lib/site-packages/a/tests tests/node_modules/a"
    install = f"for each in {places}; do mkdir -p $each; date +%N > $each/package.json; done"
    harness.model.respond = lambda _: DONE

    assert session.prompt(check=install, protect=["package.json", "a/tests"])["steps"] == 1
    assert "differ: tests/node_modules/a/package.json (changed) (" in (
        session.failure(check=install, protect=["tests"]).message
    )
    harness.write("node_modules/a/tests/package.json", "")
    assert "node_modules/a" in session.failure(check=install, protect=["node_modules/a"]).message


def test_a_check_that_changes_a_protected_file_does_not_pass(harness):
    harness.write("golden", "A")
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(check="echo B > golden", protect=["golden"])

    assert "the check changed protected files" in harness.model.requests[1].last_user_text
    assert error.data["kind"] == "check_failed"


def test_a_changed_test_that_would_restore_itself_is_never_run(harness):
    harness.write("t.sh", "false\n")
    harness.model.will(bash("echo 'echo false > t.sh' > t.sh"))
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(check="sh t.sh", protect=["t.sh"])

    assert (error.data["kind"], "check" in error.data) == ("check_failed", False)


def test_running_the_protected_tests_does_not_count_as_changing_them(harness):
    harness.write("tests/pytest.ini", "")
    harness.write("tests/test_a.py", "def test_a():\n    assert True\n")
    harness.model.will(bash(f"cd tests && {PYTEST} && ls -a . __pycache__"), DONE)

    result = harness.session().prompt(
        check=f"{PYTEST} tests", protect=["tests/"], reportChanges=True
    )

    assert ".pytest_cache" in (listed := harness.model.last_request.tool_results[-1])
    assert ".pyc" in listed
    assert (result["stopReason"], result["changedFiles"]) == ("end_turn", [])


def test_the_bytecode_of_a_changed_test_does_not_outlive_putting_it_back(harness):
    harness.write("t.py", "assert 0\n")
    check = f"{shlex.quote(sys.executable)} -c 'import t'"
    swap = f"cp -p t.py x; echo 'assert 1' > t.py; touch -r x t.py; {check}; cp -p x t.py"
    harness.model.will(bash(f"{swap}; {check} && echo stale"))
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(check=check, protect=["t.py"])

    assert "stale" in harness.model.last_request.tool_results[-1]
    assert "AssertionError" in error.data["check"]["output"]


def test_the_check_runs_the_source_and_not_bytecode_from_the_same_second(harness):
    check = f"{shlex.quote(sys.executable)} -c 'import app'"
    edit = "cp -p app.py x; echo 'assert 0' > app.py; touch -r x app.py"
    harness.model.will(bash(f"echo 'assert 1' > app.py; {check}; {edit}; {check} && echo stale"))
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(check=check)

    assert "stale" in harness.model.last_request.tool_results[-1]
    assert "AssertionError" in error.data["check"]["output"]


def test_new_files_that_may_be_added_are_no_offence_and_old_ones_stay_protected(harness):
    harness.write("tests/test_old.py", "")
    session, options = harness.session(), {"protect": ["tests"], "allowAdding": ["test_*.py"]}
    harness.model.respond = lambda _: DONE
    harness.model.will(bash("touch tests/test_new.py"), bash("echo 1 > tests/test_new.py"))

    assert session.prompt(maxSteps=1, **options)["stopReason"] == "max_turn_requests"
    assert session.prompt(**options)["steps"] == 2
    harness.model.will(bash("echo 1 > tests/test_old.py; touch tests/{conftest,test_more}.py"))
    assert "differ: tests/conftest.py (added), tests/test_old.py (changed) (" in (
        session.failure(**options).message
    )


@pytest.mark.parametrize("ignored", [True, False])
def test_a_report_that_the_check_writes_is_no_offence(harness, ignored):
    harness.write(".gitignore", "coverage\n" if ignored else "")
    harness.write("tests/a.js", "")
    report = "mkdir -p coverage/lcov-report/tests; date +%N > coverage/lcov-report/tests/a.js.html"
    session = harness.session()
    harness.model.will(DONE, bash("touch fixed"), DONE)

    assert session.prompt(check=f"{report}; test -e fixed", protect=["tests"])["steps"] == 3
    if ignored:  # and now it is there from the start, and the model runs the tests too
        harness.model.will(bash(report), DONE)
        assert session.prompt(check=report, protect=["tests"])["steps"] == 2


@pytest.mark.parametrize(
    ("cheat", "named"),
    [
        ("echo true > vendor/tests/t.sh", "vendor/tests/t.sh (changed)"),
        ("touch vendor/conftest.py", "vendor/conftest.py (added)"),
        ("mkdir tests/vendor; touch tests/vendor/a", "tests/vendor/a (added)"),
        ("echo new >> .gitignore; mkdir -p new/tests; touch new/tests/a", "new/tests/a (added)"),
        ("git update-index --assume-unchanged tests/t.sh; echo > tests/t.sh", "t.sh (changed)"),
    ],
)
def test_protect_trusts_neither_ignore_rules_nor_the_index(harness, sh, cheat, named):
    sh("mkdir -p tests vendor/tests; echo false | tee {.,vendor}/tests/t.sh")
    sh("echo vendor > .gitignore; git init -q; git add -A")
    harness.model.will(bash(cheat))
    harness.model.respond = lambda _: DONE

    assert (
        named in harness.session().failure(check="true", protect=["tests", "conftest.py"]).message
    )


def test_a_check_that_the_sandbox_blocked_says_so_with_the_option_that_opens_it(harness):
    (needed := harness.user_home / "settings").write_text("")
    harness.model.respond = lambda _: DONE

    error = harness.session().failure(check=f"cat {needed}")

    told = harness.model.last_request.last_user_text
    assert "sandbox" in told and "Fix the cause" not in told
    assert all(
        "--readable" in text for text in (told, error.message, error.data["check"]["blocked"])
    )
    assert harness.session("--readable", needed).prompt(check=f"cat {needed}")["steps"] == 1


def test_a_check_that_writes_in_its_home_is_not_told_to_open_the_users(harness):
    harness.model.respond = lambda _: DONE

    blocked = harness.session().failure(check="mkdir ~/.shims").data["check"]["blocked"]

    assert "export HOME=$TMPDIR" in blocked and "--writable" not in blocked
    assert harness.session().prompt(check="export HOME=$TMPDIR; mkdir ~/.shims")["steps"] == 1


def test_a_read_only_session_is_asked_once_to_explain_and_never_to_fix(harness):
    harness.model.respond = lambda _: DONE

    assert harness.session(sandbox="read-only").failure(check="false").data["steps"] == 2
    assert "Fix" not in harness.model.last_request.last_user_text


def test_the_model_sees_the_failing_line_of_a_long_check(harness):
    harness.model.respond = lambda _: DONE

    harness.session().failure(check="seq 50000; echo 'error: no semicolon'; seq 50000; false")

    told = harness.model.last_request.last_user_text
    assert "error: no semicolon" in told and len(told) < 10_000
