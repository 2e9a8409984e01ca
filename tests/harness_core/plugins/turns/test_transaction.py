import json
import os
import signal
import time
from pathlib import Path

import pytest

from conformance.model import bash, call, fail, say, stall

DONE = say("Done.")
COMMIT = "git init -q; git add -A; git commit -qm first"
GIT_STATE = "git status --porcelain=2 --branch; git ls-files --stage; ls .git | grep -i head"


def patched_paths(result):
    lines = Path(result["diffFile"]).read_text().splitlines()
    return [line.split()[2][2:] for line in lines if line.startswith("diff --git")]


def crash(harness, session, command, **options):
    harness.model.will(bash(f"{command}; touch started; sleep 600"))
    session.start_prompt(**options)
    harness.wait_for_file("started")
    session.server.signal(signal.SIGKILL)
    harness.wait_until(lambda: "interrupted" in harness.cli("sessions", "list").stdout)


def run(harness, *arguments):
    done = harness.cli("run", "Go.", "--json", *arguments)
    return done.returncode, json.loads(done.stdout)


def test_a_failure_puts_back_files_index_and_head_with_the_users_own_work(harness, sh, contents):
    sh(f"echo 1 > a; echo 1 > b; {COMMIT}")
    sh("echo staged > a; git add a; echo more >> a; echo new > c")
    before = contents(), sh(GIT_STATE)
    daemon = "setsid bash -c 'while :; do date +%N > b; done' &> /dev/null &"
    harness.model.will(
        bash("git add -A; git commit -qm mine; git checkout -qb fix; touch .git/index.lock"),
        bash(f"rm a c; echo 2 > b; {daemon}"),
        DONE,
    )
    session = harness.session()

    result = session.prompt(revertOnFailure=True, maxSteps=2)

    assert (result["stopReason"], result["reverted"]) == ("max_turn_requests", True)
    assert (contents(), sh(GIT_STATE)) == before
    assert patched_paths(result) == ["a", "b", "c"]
    assert not (harness.workspace / ".git/index.lock").exists()
    session.prompt()
    assert "were undone" in harness.model.last_request.messages[-2].text
    assert os.listdir(Path(result["diffFile"]).parent) == [Path(result["diffFile"]).name]


def test_a_merge_under_way_an_inner_repository_and_an_unborn_branch_come_back(harness, sh):
    sh(f"git init -q; mkdir inner; cd inner; echo 1 > a; {COMMIT}")
    sh("cd inner; git checkout -qb x; echo 2 > a; git commit -qam x; git checkout -q -")
    sh("cd inner; echo 3 > a; git commit -qam y; ! git merge -q x")
    state = f"{GIT_STATE}; cd inner; {GIT_STATE}; cat a"
    before = sh(state)
    harness.model.will(
        bash("(cd inner; echo 4 > a; git commit -qam merged); git add -A; git commit -qm a"),
        fail(400),
    )

    assert harness.session().failure(revertOnFailure=True).data["reverted"]
    assert sh(state) == before and "MERGE_HEAD" in before


def test_ignored_things_that_existed_stay_and_new_ones_go(harness, sh):
    harness.write(".gitignore", ".env*\nnode_modules/\ndist/\n*.log\n")
    for name in (".env", "node_modules/a/index.js", "src/old.log", "src/a.py", "kept.log"):
        harness.write(name, "old")
    sh(f"{COMMIT}; git add -f kept.log")
    harness.model.will(
        bash(
            "echo new > .env; touch node_modules/b; mkdir dist; touch dist/x; mv src lib;"
            "echo new > kept.log; echo hidden > .gitignore; touch hidden; git init -q cloned"
        ),
        fail(400),
    )

    result = harness.session().failure(revertOnFailure=True).data

    assert patched_paths(result) == [".gitignore", "hidden", "kept.log", "lib/a.py", "src/a.py"]
    assert sh("ls -A . node_modules src").split() == [
        *(".:", ".env", ".git", ".gitignore", "kept.log", "node_modules", "src"),
        *("node_modules:", "a", "b", "src:", "a.py", "old.log"),
    ]
    assert [harness.read(name) for name in (".env", "kept.log", "src/old.log")] == [
        "new\n",
        "old",
        "old",
    ]


def test_a_revert_writes_through_no_link(harness, contents):
    (outside := harness.root / "outside").mkdir()
    (outside / "a").write_text("outside")
    harness.write("folder/a", "inside")
    harness.write("file", "inside")
    before = contents()
    links = f"rm -r folder file; ln -s {outside} folder; ln -s {outside}/a file; git init -q"
    harness.model.will(bash(links), fail(400))

    result = harness.session().failure(revertOnFailure=True).data

    assert (contents(), os.listdir(outside), (outside / "a").read_text()) == (
        before,
        ["a"],
        "outside",
    )
    assert "\n+outside" not in Path(result["diffFile"]).read_text()
    assert not (harness.workspace / ".git").exists()


def test_success_leaves_no_trace_and_runs_nothing_outside_the_sandbox(harness, sh):
    sh(f"echo 1 > a; {COMMIT}; git config core.fsmonitor 'touch {harness.root}/ran'")
    listing = "find .git -type f -printf '%p %s %T@\n' | sort"
    before = sh(listing)
    harness.model.will(bash("echo 2 > a"), DONE)

    status, result = run(harness, "--revert-on-failure", "--diff", "fix.patch")

    assert (status, "reverted" in result, harness.read("a")) == (0, False, "2\n")
    assert harness.read("fix.patch") == Path(result["diffFile"]).read_text()
    assert sh(listing) == before and not (harness.root / "ran").exists()


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_patch_from_a_subfolder_applies_there_under_the_outer_rules(harness, sh, object_format):
    sh(f"git init -q --object-format={object_format}; mkdir app; echo '/app/out' > .gitignore")
    sh(f"printf 'a\\0' > app/bin; {COMMIT}; echo '*.tmp' > .git/info/exclude")
    harness.model.will(bash("printf 'b\\0' > bin; touch out a.tmp"), fail(400))

    _, result = run(harness, "--cwd", "app", "--revert-on-failure")

    assert patched_paths(result) == ["app/bin"]
    assert sh(f"cd app; git apply {result['diffFile']}; cat bin; ls") == "b\0bin\n"


def test_a_cancel_stores_the_patch_and_reverts_nothing_and_a_deadline_reverts(harness):
    session = harness.session()
    harness.model.will(bash("touch a; sleep 600"), bash("touch b; sleep 600"))
    request = session.start_prompt(revertOnFailure=True)
    harness.wait_for_file("a")
    session.cancel()

    assert patched_paths(session.wait(request)) == ["a"]
    assert patched_paths(session.failure(revertOnFailure=True, timeoutSeconds=3).data) == ["b"]
    assert os.listdir(harness.workspace) == ["a"]


def test_what_cannot_be_kept_is_refused_and_never_lost(harness):
    session = harness.session()
    harness.model.will(bash("truncate -s 1T huge"), fail(400))

    error = session.failure(revertOnFailure=True)

    assert error.data["kind"] == "storage" and "with huge, the changed files pass" in error.message
    assert "name large data in .gitignore" in session.failure(reportDiff=True).message
    assert (harness.workspace / "huge").exists() and len(harness.model.requests) == 2


def test_the_diff_flag_follows_no_link_and_leaves_nothing_stale(harness):
    (target := harness.root / "target").write_text("mine")
    harness.model.will(bash(f"ln -s {target} fix.patch"), DONE)

    assert run(harness, "--diff", "fix.patch")[0] == 0
    assert (target.read_text(), "120000" in harness.read("fix.patch")) == ("mine", True)
    assert run(harness, "--diff", "fix.patch", "--setup", "false")[0] == 1
    assert harness.read("fix.patch") == ""
    assert [run(harness, "--diff", path)[0] for path in ("no/such", "/dev/null")] == [2, 2]


def test_an_attempt_starts_from_the_files_and_conversation_of_the_prompt(harness):
    session = harness.session()
    harness.model.will(say("Earlier."), bash("touch wrong"), *[say("Wrong.")] * 4)
    harness.model.will(bash("ls; touch right"), DONE)
    session.prompt("First.")

    result = session.prompt("Second.", check="cat right", attempts=3, reportDiff=True)

    first, second = harness.model.requests[1], harness.model.requests[6]
    assert [m.text for m in second.messages[:-1]] == [m.text for m in first.messages]
    assert "Attempt 1 failed" in second.last_user_text and "No such file" in second.last_user_text
    assert (result["attempts"], result["steps"], patched_paths(result)) == (2, 7, ["right"])
    assert os.listdir(harness.workspace) == ["right"] and "reverted" not in result
    assert "wrong" in Path(session.events("workspace/diff")[0]["data"]["file"]).read_text()


@pytest.mark.parametrize(
    ("options", "reply", "ending"),
    [
        ({"maxSteps": 2}, None, "max_turn_requests"),
        ({}, bash("touch same"), "max_turn_requests"),
        ({"outputSchema": {"type": "array"}}, DONE, "output_invalid"),
        ({"protect": ["made*"]}, DONE, "check_failed"),
    ],
)
def test_each_kind_of_defeat_gets_every_attempt_and_the_last_one_stays(
    harness, options, reply, ending
):
    def respond(request):
        number = len(harness.model.requests)
        return reply if reply and request.tool_results else bash(f"ls made* || touch made{number}")

    harness.model.respond = respond
    session = harness.session()

    if ending == "max_turn_requests":
        result = session.prompt(attempts=3, **options)
    else:
        result = session.failure(attempts=3, **options).data

    assert (result.get("kind") or result["stopReason"], result["attempts"]) == (ending, 3)
    assert [path.name for path in harness.workspace.glob("made*")] == [
        f"made{result['steps'] * 2 // 3}"
    ]


def test_tokens_cover_all_attempts_and_other_failures_get_no_second(harness):
    session = harness.session()
    harness.model.respond = lambda _: bash(f"touch {len(harness.model.requests)}")

    result = session.prompt(attempts=9, maxSteps=1, maxTokens=30)

    assert (result["limit"], result["attempts"]) == ("maxTokens", 2)
    assert os.listdir(harness.workspace) == ["1"]
    harness.model.will(fail(400))
    assert session.failure(attempts=9).data["attempts"] == 1


def test_after_a_kill_a_resume_still_judges_and_reverts(harness, contents):
    harness.write("tests/t.sh", "false\n")
    before, session = contents(), harness.session()
    crash(harness, session, "echo true > tests/t.sh", protect=["tests"], revertOnFailure=True)
    harness.model.respond = lambda _: DONE

    status, result = run(
        harness, "--resume", session.id, "--protect", "tests", "--revert-on-failure"
    )

    assert (status, result["error"]["kind"]) == (1, "check_failed")
    assert (patched_paths(result), contents()) == (["started", "tests/t.sh"], before)
    assert run(harness, "--resume", session.id, "--protect", "tests")[0] == 0


def test_protection_outlasts_a_kill_and_the_turns_after_it(harness):
    harness.write("tests/t.sh", "false\n")
    session = harness.session()
    crash(harness, session, r"echo true > tests/t.sh; touch tests/$'\xff'", protect=["tests"])
    harness.model.respond = lambda _: DONE

    assert run(harness, "--resume", session.id)[0] == 0
    assert run(harness, "--resume", session.id, "--report-changes")[0] == 0
    _, result = run(harness, "--resume", session.id, "--protect", "tests")

    assert "tests/t.sh (changed), tests/\ufffd (added)" in result["error"]["message"]


def test_a_turn_with_100_000_protected_files_stops_at_once_and_they_stay_protected(harness, sh):
    sh("mkdir tests; cd tests; mkdir {1..100}; for d in *; do touch $d/{1..1000}; done")
    session = harness.session()

    def cancel(request):
        session.cancel()
        assert session.wait(request)["stopReason"] == "cancelled"

    def terminate(request):
        session.server.signal(signal.SIGTERM)
        session.server.wait_exit()

    for number, stop in enumerate((cancel, terminate), 1):
        harness.model.will(bash(f"echo gutted > tests/1/{number}; touch {number}; sleep 600"))
        request = session.start_prompt(protect=["tests"])
        harness.wait_until((harness.workspace / str(number)).exists, timeout=100)
        began = time.monotonic()
        stop(request)
        assert time.monotonic() - began < 4  # a second is promised; the rest is for a busy machine

    harness.model.respond = lambda _: DONE
    assert run(harness, "--resume", session.id, "--protect", "tests", "--max-steps", 2)[0] != 0
    assert "tests/1/1 (changed), tests/1/2 (changed)" in harness.model.last_request.last_user_text


def test_a_revert_that_a_kill_cut_short_is_finished_by_the_next_turn(harness, contents):
    dying = harness.plugin(
        "import os\n"
        "from harness_core.api import Plugin\n"
        "from harness_core.plugins.turns.workspace import revert\n"
        "revert._create = lambda *_: os.kill(os.getpid(), 9)\n"
        "PLUGIN = Plugin(lambda scope, config: None)\n"
    )
    harness.write("a", "mine")
    before = contents()
    harness.model.will(bash("echo theirs > a; touch b"), fail(400), DONE)
    assert harness.cli("run", "Go.", "--revert-on-failure", *dying).returncode == -9
    assert contents() == {}

    resume = "--resume", os.listdir(harness.home / "kept")[0]
    assert run(harness, *resume, "--setup", "true")[0] == 2  # a refused prompt changes nothing
    assert run(harness, *resume)[0] == 0
    assert contents() == before


def test_a_swapped_workspace_fails_the_turn_and_is_not_reverted(harness):
    def swap(request):
        if not (old := harness.root / "old").exists():
            harness.workspace.rename(old)
            harness.write("theirs", "")
        return DONE

    harness.write("passes", "")
    harness.model.respond = swap

    error = harness.session().failure(check="test -e passes", revertOnFailure=True)

    assert error.data["kind"] == "sandbox" and os.listdir(harness.workspace) == ["theirs"]


def test_reverting_is_refused_beside_another_session_that_works_there(harness):
    for name in ("inner", "beside"):
        (harness.workspace / name).mkdir()
    first, other = harness.serve(), harness.serve("--home", harness.root / "other-home")
    working = first.new_session(harness.workspace / "inner")
    harness.model.will(stall(), DONE, stall())
    harness.model.respond = lambda _: DONE
    request = working.start_prompt()
    harness.model.wait_for_requests(1)

    for folder in (harness.workspace, harness.workspace / "inner"):
        error = other.new_session(folder).failure(attempts=2)
        assert (error.data["kind"], error.data["retryable"]) == ("busy", True)
    assert (
        other.new_session(harness.workspace / "beside").prompt(revertOnFailure=True)["steps"] == 1
    )
    working.cancel()
    working.wait(request)
    other.new_session().start_prompt(revertOnFailure=True)
    harness.model.wait_for_requests(3)
    assert "may revert" in working.failure().message
    assert first.new_session(sandbox="read-only").prompt()["stopReason"] == "end_turn"


@pytest.mark.parametrize("store", ["jsonl", "sqlite"])
def test_prune_removes_what_was_kept(harness, store):
    harness.model.will(DONE)
    patch = harness.patch(f'[[rows]]\nid = "store"\nconfig = {{ kind = "{store}" }}\n')
    _, result = run(harness, "--diff", harness.root / "out", *patch)
    assert Path(result["diffFile"]).exists()

    assert harness.cli("sessions", "prune", "--older-than", "0s").returncode == 0
    assert not Path(result["diffFile"]).parent.exists()


def test_hooks_and_an_earlier_turns_job_outlive_a_revert(harness):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}
    (file := harness.root / "config/hooks.json").parent.mkdir()
    file.write_text(json.dumps(hooks))
    session = harness.session("--hooks", file)
    harness.model.will(bash("sleep 600", run_in_background=True), DONE)
    session.prompt()
    harness.model.will(*[DONE] * 4, call("job_list"), bash("touch fixed"), DONE)

    assert session.prompt(check="test -e fixed", attempts=2)["attempts"] == 2
    assert "running" in harness.model.last_request.tool_results[-2]


def test_what_chmod_locked_is_in_the_patch_and_is_put_back(harness, sh, contents):
    sh("mkdir -p fixed open closed; echo 1 | tee {fixed,open,closed}/a; chmod 555 fixed")
    before = contents()
    sh("chmod 0 closed")
    lock = (
        "echo 2 | tee {fixed,open}/a; mkdir -p new/er; echo 3 > new/er/b; chmod 0 new/er/b new/er"
    )
    harness.model.will(bash(f"{lock} open/a open; chmod 500 new"), fail(400))
    as_a_user = "setpriv --bounding-set=-dac_override,-dac_read_search" if os.geteuid() == 0 else ""

    result = json.loads(
        sh(f"{as_a_user} {harness.executable} run Go. --json --revert-on-failure || :")
    )

    sh("chmod u+rwx,go+rx closed")
    assert (patched_paths(result), contents()) == (["fixed/a", "new/er/b", "open/a"], before)


def test_an_empty_git_folder_above_is_no_repository(harness):
    (harness.root / ".git").mkdir()
    harness.model.will(bash("touch a"), DONE)

    assert patched_paths(harness.session().prompt(reportDiff=True)) == ["a"]


def test_a_worktree_is_put_back_without_undoing_the_main_checkouts_commit(harness, sh):
    sh(f"echo 1 > a; {COMMIT}; git worktree add -q ../linked; echo 2 > ../linked/a")
    before = sh(GIT_STATE.partition("; ls")[0], linked := harness.root / "linked")

    def respond(request):
        if not request.tool_results:
            return bash("git commit -qam mine && git checkout -q --detach && echo moved")
        sh("git commit -q --allow-empty -m theirs")
        return fail(400)

    harness.model.respond = respond

    assert run(harness, "--cwd", linked, "--revert-on-failure")[1]["reverted"]
    assert harness.model.last_request.tool_results[0].strip() == "moved"
    assert sh(GIT_STATE.partition("; ls")[0], linked) == before
    assert sh("git log -1 --format=%s") == "theirs\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root works in another user's checkout")
def test_what_root_puts_back_is_its_owners_again(harness, sh):
    sh(f"mkdir d; echo 1 > d/a; ln -s a d/link; {COMMIT}; chown -Rh 4321:4321 .")
    harness.model.will(bash("git rm -rq d && git commit -qm gone && echo gone"), fail(400))

    assert run(harness, "--revert-on-failure")[1]["reverted"]
    assert harness.model.last_request.tool_results[0].strip() == "gone"
    assert (sh("find . ! -uid 4321"), harness.read("d/link")) == ("", "1\n")


def test_attempts_replay_as_they_ran(harness):
    harness.model.will(bash("touch wrong"), bash("ls; touch right"))
    _, result = run(harness, "--attempts", "2", "--max-steps", "1")
    (harness.workspace / "right").unlink()

    assert harness.cli("run", "--replay", result["sessionId"]).returncode == 0
    assert os.listdir(harness.workspace) == ["right"]


def test_a_diff_file_that_cannot_be_written_leaves_no_draft(harness):
    harness.model.will(bash("mkdir fix.patch"), DONE)

    done = harness.cli("run", "Go.", "--diff", "fix.patch")

    assert done.returncode == 1 and "the patch is in" in done.stderr
    assert os.listdir(harness.workspace) == ["fix.patch"]
