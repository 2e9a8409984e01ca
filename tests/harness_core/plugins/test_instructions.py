import os
import re
import subprocess

import psutil
import pytest

from conformance.model import bash, call, calls, say


def system_prompt(harness, cwd=None):
    harness.model.will(say("Done."))
    harness.serve().new_session(cwd).prompt()
    return harness.model.last_request.system


def make_repository(harness):
    subprocess.run(["git", "init", "-q", harness.workspace], check=True, env=harness.env)


def test_files_are_read_from_the_root_down_and_an_override_comes_first(harness):
    make_repository(harness)
    (harness.root / "AGENTS.md").write_text("above the repository")
    harness.write("AGENTS.md", "at the root")
    harness.write("src/app/AGENTS.md", "shadowed")
    harness.write("src/AGENTS.md", "\n")
    harness.write("src/CLAUDE.md", "in the middle")
    nearest = harness.write("src/app/AGENTS.override.md", "at cwd")
    harness.write("src/app/deeper/AGENTS.md", "below cwd")

    system = system_prompt(harness, nearest.parent)

    assert system.index("at the root") < system.index("in the middle") < system.index("at cwd")
    assert f'<instructions file="{nearest}">\nat cwd\n</instructions>' in system
    assert not any(text in system for text in ("above the repository", "shadowed", "below cwd"))


def test_outside_a_repository_only_cwd_counts(harness):
    harness.write("AGENTS.md", "above")
    cwd = harness.write("app/AGENTS.md", "right here").parent

    system = system_prompt(harness, cwd)

    assert "right here" in system and "\nabove\n" not in system


def test_a_bom_and_crlf_change_nothing(harness):
    harness.write("AGENTS.md", "Use tabs.\nSay né.\n")
    clean = system_prompt(harness)
    harness.write("AGENTS.md", "\ufeffUse tabs.\r\nSay né.\r\n")

    assert system_prompt(harness) == clean


@pytest.mark.parametrize("name", ["agents.md", "Agents.md", "AGENTS.MD", "Claude.md"])
def test_the_letter_case_of_the_name_changes_nothing(harness, name):
    harness.write(name, "Use tabs.")

    assert "Use tabs." in system_prompt(harness)


def test_the_limit_cuts_the_farthest_file(harness):
    make_repository(harness)
    far = harness.write("AGENTS.md", "§" * 1_000_000)
    cwd = harness.write("app/AGENTS.md", "¶" * 10_000).parent

    system = system_prompt(harness, cwd)

    assert (system.count("¶"), system.count("§")) == (10_000, (128_000 - 20_000) // 2)
    assert f"the rest is in {far}" in system


def test_a_link_works_only_as_far_as_the_read_policy_goes(harness):
    (harness.user_home / "secret").write_text("hunter2")
    (harness.workspace / "AGENTS.md").symlink_to(harness.user_home / "secret")
    (harness.workspace / "CLAUDE.md").symlink_to(harness.write("docs/rules.md", "Linked rules."))

    system = system_prompt(harness)

    assert "hunter2" not in system and "Linked rules." in system


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda path: path.write_text("Use tabs.", "utf-16"), "save it as UTF-8"),
    ],
)
def test_what_is_no_text_file_is_skipped_with_its_cause(harness, make, cause):
    make(harness.workspace / "AGENTS.md")
    harness.model.will(say("Done."))
    session = harness.session()

    session.prompt()

    assert "<instructions" not in harness.model.last_request.system
    harness.wait_until(lambda: cause in session.server.stderr_text)


def test_an_edit_in_mid_session_leaves_the_prefix_alone_for_parent_and_child(harness):
    harness.write("AGENTS.md", "Old rules.")
    harness.model.will(
        bash("echo New > AGENTS.md"), call("subagent", prompt="Go."), say("Ok."), say("Done.")
    )

    harness.session().prompt()

    (system,) = {request.system for request in harness.model.requests}
    assert "Old rules." in system


def test_a_workspace_without_instructions_or_skills_starts_no_keeper(harness):
    make_repository(harness)
    harness.model.will(say("Done."))
    session = harness.session()

    session.prompt()

    harness.wait_until(lambda: not psutil.Process(session.server.pid).children())  # the probe's


def test_every_file_that_claude_code_or_codex_reads_arrives_once(harness):
    names = ["AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/a.md", ".claude/rules/b/c.md"]
    for name in [*names, "CLAUDE.local.md"]:
        harness.write(name, f"Text of {name}.")
    harness.write("CLAUDE.md", "@AGENTS.md\nText of its own.")
    harness.write(".claude/rules/copy.md", "---\nname: x\n---\nText of CLAUDE.local.md.")
    (harness.workspace / ".claude/rules/b/loop").symlink_to("..")

    system = system_prompt(harness)

    assert re.findall(r"Text of (.*)\.", system) == [
        *("AGENTS.md", "its own", *names[1:], "CLAUDE.local.md")
    ]


def test_imports_go_four_deep_but_not_from_code_nor_past_the_sandbox(harness):
    (harness.user_home / "secret.md").write_text("Text of secret")
    for name in ("span", "fence", "comment", "mail", "with space", "part"):
        harness.write(f"{name}.md", f"Text of {name}")
    for depth in range(1, 6):
        harness.write(f"docs/{depth}.md", f"Text of {depth}\n@{depth + 1}.md @../CLAUDE.md")
    harness.write(
        "CLAUDE.md",
        "See @docs/1.md, @with\\ space.md and @part.md#two. Ask me@mail.md or @nobody.\n"
        "` @span.md ` <!-- @comment.md --> @~/secret.md @docs\n```\n@fence.md\n```",
    )

    found = re.findall("Text of (.*)", system_prompt(harness))

    assert found == ["1", "2", "3", "4", "with space", "part"]


def test_an_import_may_be_in_emphasis_or_the_text_of_a_link(harness):
    for name in ("bold", "italic", "link", "[id]"):
        harness.write(f"{name}.md", f"Text of {name}")
    harness.write("CLAUDE.md", "**@bold.md**: *see @italic.md*, [@link.md](link.md), @[id].md")

    assert re.findall("Text of (.*)", system_prompt(harness)) == ["bold", "italic", "link", "[id]"]


def told(harness):
    texts = [each.text for each in harness.model.last_request.messages if each.role == "user"]
    return re.findall("Text of (.*)", "\n".join(texts))


@pytest.mark.parametrize(
    "first_work",
    [
        call("read", file_path="app/api/main.py"),
        call("write", file_path="app/api/new.py", content="x"),
        bash("cd app/api && ls"),
    ],
)
def test_a_subfolders_instructions_come_once_when_the_model_first_works_there(harness, first_work):
    for folder in ("app", "app/api", "other", "node_modules/x"):
        harness.write(f"{folder}/AGENTS.md", f"Text of {folder}")
    harness.write("app/api/main.py", "pass")
    elsewhere = bash("ls . node_modules/x")
    harness.model.will(elsewhere, calls(first_work, first_work), bash("ls app"), say("Done."))
    session = harness.session()
    session.prompt()
    session.close()
    harness.model.will(bash("ls app/api"), say("Again."))

    assert harness.cli("run", "--resume", session.id, "Go on.").returncode == 0

    assert told(harness) == ["app", "app/api"]
    assert b"Text of" not in harness.model.requests[1].raw
    assert b"Text of app/api" in harness.model.requests[2].raw


@pytest.mark.parametrize(
    "paths", ['\n  - "src/**/*.{ts,py}"', ' ["*.py"]', " docs/**, src/*/*.{c,py}", " **/*.py"]
)
def test_a_rule_for_some_paths_waits_for_one_of_them(harness, paths):
    harness.write(".claude/rules/py.md", f"\ufeff---\r\npaths:{paths}\r\n---\r\nText of the rule")
    for name in ("a.txt", "a.py"):
        harness.model.will(call("read", file_path=str(harness.write(f"src/deep/{name}", "x"))))
    harness.model.will(say("Done."))

    harness.session().prompt()

    assert b"Text of" not in harness.model.requests[1].raw
    assert told(harness) == ["the rule"]


def test_a_folder_whose_name_is_not_utf_8_can_have_instructions(harness):
    folder = harness.write("caf\udce9/AGENTS.md", "Text of the folder").parent
    (harness.workspace / "cafe").symlink_to(folder)
    harness.model.will(bash("ls cafe"), bash("ls cafe"), say("Done."))

    assert harness.session().prompt()["stopReason"] == "end_turn"
    assert told(harness) == ["the folder"]
