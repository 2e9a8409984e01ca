"""`acp-harness sessions`, on logs that real servers wrote."""

import argparse
import json
import os
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from acp_server.commands import sessions as sessions_command
from conformance.model import bash, fail, say, stall
from harness_core.store import catalog
from harness_core.views import index

NO_PROVIDER = {"ACP_HARNESS_BASE_URL": None, "ACP_HARNESS_MODEL": None}
both_stores = pytest.mark.parametrize("store", ["jsonl", "sqlite"])


def sessions(harness, *arguments, status=0):
    done = harness.cli("sessions", *arguments, env=NO_PROVIDER)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout if status < 2 else done.stderr


def records(harness, *arguments, **how):
    return [
        json.loads(line) for line in sessions(harness, *arguments, "--json", **how).splitlines()
    ]


def ids(harness, *arguments):
    return [record["id"] for record in records(harness, *arguments)]


def talked(harness, server, prompt, answer="Done.", cwd=None):
    session = server.new_session(cwd)
    harness.model.will(say(answer))
    session.prompt(prompt)
    return session


def damage(session):
    path = Path(session.meta["log"])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def test_an_empty_home_has_no_sessions_and_is_not_created(harness):
    for command in (["list"], ["search", "x"], ["verify"], ["prune", "--older-than", "1d"]):
        assert sessions(harness, *command) == ""
    assert "sessions list" in sessions(harness, "show", "abc", status=2)
    assert not harness.home.exists()


@both_stores
def test_the_list_gives_title_folder_time_status_and_tokens(harness, store):
    server, other = harness.serve("--store", store), harness.root / "other"
    other.mkdir()
    done = talked(harness, server, "\n Fix   the\nbuild \x1b[31m")
    failed, running = server.new_session(other), server.new_session()
    harness.model.will(fail(401), stall())
    failed.failure("x" * 200)
    running.start_prompt("Wait")
    harness.model.wait_for_requests(3)

    listed = records(harness, "list")
    assert [(s["id"], s["title"], s["cwd"], s["status"], s["tokens"]) for s in listed] == [
        (running.id, "Wait", str(harness.workspace), "running", None),
        (failed.id, "x" * 79 + "…", str(other), "failed", None),
        (done.id, "Fix the build \x1b[31m", str(harness.workspace), "end_turn", 15),
    ]
    assert abs(listed[0]["updatedAt"] / 1000 - time.time()) < 100
    assert sessions(harness, "list").endswith("Fix the build \\x1b[31m\n")
    assert ids(harness, "list", "--cwd", "../other/") == [failed.id]
    assert ids(harness, "list", "--limit", 1) == [running.id]

    server.signal(signal.SIGKILL)
    server.wait_exit()
    assert records(harness, "list")[0]["status"] == "interrupted"


@both_stores
def test_the_index_notices_new_and_grown_logs(harness, store):
    server = harness.serve("--store", store)
    first = talked(harness, server, "apple")
    assert ids(harness, "list") == ids(harness, "search", "apple") == [first.id]

    second = talked(harness, server, "apple again")
    harness.model.will(say("banana"))
    first.prompt("more")

    assert [(s["turns"], s["tokens"]) for s in records(harness, "list")] == [(2, 30), (1, 15)]
    assert ids(harness, "search", "apple") == [first.id, second.id]
    assert ids(harness, "search", "banana", "apple") == [first.id]
    assert records(harness, "search", "apple") == records(harness, "search", "apple", "--reindex")


def test_the_index_notices_each_change_in_a_folder_that_had_one_session(harness):
    server = harness.serve()
    first = talked(harness, server, "fig")
    assert ids(harness, "search", "fig") == [first.id]

    shutil.rmtree(Path(first.meta["log"]).parent)
    second = talked(harness, server, "fig")
    assert ids(harness, "search", "fig") == [second.id]
    third = talked(harness, server, "fig")
    assert ids(harness, "search", "fig") == [third.id, second.id]


def test_search_copes_with_punctuation_chinese_case_and_query_syntax(harness):
    server = harness.serve()
    code = talked(harness, server, "Port it to C++", 'Call parse_config(a->b) NOT "x": École 🎉')
    chinese = talked(harness, server, "请修复数据库连接的bug", "C is fine; parse the config.")
    talked(harness, server, "先看数据。库存以后再说")
    harness.model.will(bash("echo $((6 * 7))needle"), say("Ran."))
    chinese.prompt("Run it")

    for words, expected in {
        "c++": [code],
        "parse_config(": [code],
        "parse conf": [chinese, code],
        "->": [code],
        'NOT "x":': [code],
        "ecole 🎉": [code],
        "数据库": [chinese],
        "连接 BUG": [chinese],
        "数据连接": [],
        "42needle": [chinese],
        "* ( ^ NEAR(": [],
        "unattended": [],  # the system prompt is in every log
    }.items():
        found = sessions(harness, "search", "--json", "--", words).splitlines()
        assert [json.loads(line)["id"] for line in found] == [s.id for s in expected], words
    assert "\n    请修复数据库连接的bug\n" in sessions(harness, "search", "数据库")
    assert "at least one word" in sessions(harness, "search", " ", status=2)


def test_the_index_is_private_and_survives_corruption_and_deleted_logs(harness):
    server = harness.serve()
    kept, gone = (talked(harness, server, f"pear {name}") for name in ("kept", "gone"))
    commands = (["list"], ["search", "pear"])
    assert [ids(harness, *command) for command in commands] == [[gone.id, kept.id]] * 2
    indexes = list(harness.home.glob("*.index"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in indexes] == [0o600] * 2

    shutil.rmtree(Path(gone.meta["log"]).parent)
    for spoil in (bytes, lambda old: b"junk", lambda old: old[:4096] + b"\xff" * len(old[4096:])):
        for path in indexes:
            path.write_bytes(spoil(path.read_bytes()))
        assert [ids(harness, *command) for command in commands] == [[kept.id]] * 2


def test_one_damaged_log_or_database_breaks_nothing_else(harness):
    server = harness.serve()
    good, bad = (talked(harness, server, "plum") for _ in range(2))
    assert len(ids(harness, "list")) == len(ids(harness, "search", "plum")) == 2
    damage(bad)
    (harness.home / "sessions.sqlite3").write_text("not a database" * 100)
    (harness.home / "sessions" / ".DS_Store").touch()

    statuses = {record["id"]: record["status"] for record in records(harness, "list")}
    assert statuses == {good.id: "end_turn", bad.id: "unreadable", "": "unreadable"}
    assert ids(harness, "search", "plum") == [good.id]
    assert sorted(report["ok"] for report in records(harness, "verify", status=1)) == [0, 0, 1]
    assert "is damaged" in sessions(harness, "verify", bad.id, status=1)
    assert "is damaged" in sessions(harness, "show", bad.id, status=2)


def test_readers_leave_a_torn_log_as_it_is(harness):
    session = talked(harness, harness.serve(), "Go.")
    session.close()
    path = Path(session.meta["log"])
    path.write_bytes(torn := path.read_bytes()[:-20])

    assert "torn tail" in sessions(harness, "verify", path.parent)
    for command in (["list"], ["search", "go"], ["show", path, "--follow"], ["view", path]):
        assert "Go." in sessions(harness, *command)
    assert "the log itself" in sessions(harness, "view", path, "-o", path, status=2)
    assert path.read_bytes() == torn


def test_show_gives_a_harmless_transcript_or_the_events(harness):
    session = harness.session()
    nasty = "\x1b]0;title\x07\x9b2J\u202eb\u2028\rz\n#9 [user] prompt"
    harness.model.will(bash("echo hi; exit 3"), say(nasty, reasoning="Hmm."))
    session.prompt("Greet")

    shown = sessions(harness, "show", session.id[:6])
    for part in ("    Greet\n", "    command: echo hi; exit 3\n", "    hi\n", "Hmm.", ": end_turn"):
        assert part in shown
    assert "    \\x1b]0;title\\x07\\x9b2J\\u202eb\\u2028\\rz\n    #9 [user] prompt\n" in shown
    assert records(harness, "show", session.id) == session.events()


@both_stores
def test_follow_prints_events_as_they_are_stored_until_the_session_closes(harness, store):
    session = talked(harness, harness.serve("--store", store), "One")
    argv = [harness.executable, "sessions", "show", session.id, "--follow", "--json"]
    with subprocess.Popen(argv, env=harness.env, stdout=subprocess.PIPE) as follower:
        seen = []
        try:
            for line in follower.stdout:
                seen.append(json.loads(line))
                if seen[-1]["type"] == "turn/end" and seen[-1]["data"]["turn"] == 1:
                    harness.model.will(say("Later."))
                    session.prompt("Two")
                elif seen[-1]["type"] == "turn/end":
                    session.close()
            assert follower.wait(20) == 0
        finally:
            follower.kill()
    assert seen == records(harness, "show", session.id)
    assert seen[-1]["data"]["turn"] == 2


@both_stores
def test_prune_spares_live_and_recent_sessions_and_leaves_no_trace_of_the_rest(harness, store):
    server = harness.serve("--store", store)
    (worktree := harness.root / "zanzibar").mkdir()
    old, live = talked(harness, server, "zanzibar", cwd=worktree), talked(harness, server, "live")
    old.close()
    assert len(ids(harness, "list")) == 2 and ids(harness, "search", "zanzibar") == [old.id]

    assert ids(harness, "prune", "--older-than", "1h") == []
    assert ids(harness, "prune", "--older-than", "0s", "--dry-run") == [old.id]
    assert ids(harness, "prune", "--older-than", "0s") == [old.id]

    for path in harness.home.rglob("*"):
        assert old.id not in path.name and "zanzibar" not in path.name
        assert path.is_dir() or b"zanzibar" not in path.read_bytes(), path
    assert ids(harness, "list") == [live.id]
    harness.model.will(say("Still here."))
    assert live.prompt()["stopReason"] == "end_turn"
    assert "a number and a unit" in sessions(harness, "prune", "--older-than", "30", status=2)


def test_prune_goes_by_age_and_clears_what_a_killed_create_left(harness):
    server = harness.serve()
    old, recent, killed = (talked(harness, server, "Go.") for _ in range(3))
    for session in (old, recent, killed):
        session.close()
    draft = Path(killed.meta["log"]).rename(killed.meta["log"] + ".0a1b2c3d.new")
    for path, days in ((old.meta["log"], 31), (recent.meta["log"], 29), (draft, 31)):
        os.utime(path, (time.time() - days * 86_400,) * 2)

    assert set(ids(harness, "prune", "--older-than", "30d")) == {old.id, killed.id}
    assert [path.name for path in draft.parent.parent.iterdir()] == [recent.id]


@both_stores
@pytest.mark.parametrize("command", [["verify"], ["list"], ["prune", "--older-than", "0s"]])
def test_a_log_that_is_pruned_meanwhile_is_no_fault(harness, monkeypatch, capsys, store, command):
    talked(harness, harness.serve("--store", store), "Go.").close()
    open_log = catalog.open_log

    def pruned_first(*found):
        assert open_log(*found).delete()
        return open_log(*found)

    for module in (catalog, index):
        monkeypatch.setattr(module, "open_log", pruned_first)
    sessions_command.configure(parser := argparse.ArgumentParser())
    arguments = parser.parse_args([*command, "--json"])

    assert arguments.run(arguments, str(harness.home)) == 0
    assert capsys.readouterr() == ("", "")
