"""Reverts and patches in repositories as people keep them, after what models really do."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from conformance.model import bash, fail, say

FILES = "git init -qb main; mkdir src docs; seq 20 | tee a.txt src/a.txt docs/a.txt"
COMMIT = "git add -A; git commit -qm first"
AGAIN = "rm a.txt; git checkout -q ."
REPOSITORIES = {
    "lfs": f"{FILES}; git lfs install; git lfs track '*.txt'; {COMMIT}; echo mine >> a.txt",
    "autocrlf": f"{FILES}; git config core.autocrlf true; {COMMIT}; {AGAIN}",
    "ident": f"{FILES}; echo '$Id$' >> a.txt; echo '* ident' > .gitattributes; {COMMIT}; {AGAIN}",
    "filter": f"{FILES}; git config filter.f.clean rev; git config filter.f.smudge rev;"
    f"echo '*.txt filter=f' > .gitattributes; {COMMIT}",
    "sparse": f"{FILES}; {COMMIT}; git sparse-checkout set --sparse-index src",
    "submodule": f"git init -q ../lib; (cd ../lib; seq 20 > a.txt; {COMMIT}); {FILES};"
    f"git -c protocol.file.allow=always submodule -q add ../lib lib; {COMMIT}",
}
STATE = """git status; git ls-files --stage -t; git for-each-ref; git stash list
git submodule -q foreach 'git status; git for-each-ref'; cat .git/info/*"""


@pytest.mark.parametrize("kind", REPOSITORIES)
def test_all_comes_back_and_git_takes_the_patch(harness, sh, contents, kind):
    if kind == "lfs" and not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    sh(REPOSITORIES[kind])
    before, edited = (contents(), sh(STATE)), sh("sed s/10/ten/ a.txt | head -20")
    edit = "git checkout -qb fix; sed -i s/10/ten/ a.txt; git commit -qam fix; git tag fixed"
    habits = "git sparse-checkout add docs; echo junk >> .git/info/exclude; git bisect start"
    harness.model.will(bash(f"(cd lib && {{ {edit}; }}); {edit}; {habits}"), fail(400))

    result = harness.session().failure(revertOnFailure=True).data

    assert (contents(), sh(STATE)) == before
    assert sh(f"git apply {result['diffFile']}; head -20 a.txt") == edited


def test_deleted_branches_tags_and_stashed_work_come_back(harness, sh):
    sh(f"{FILES}; {COMMIT}; git branch feature; git branch release; git tag -am one v1")
    sh("echo 1 >> a.txt; git stash -q; echo 2 >> a.txt; git stash -qm second")
    before = sh(STATE)
    harness.model.will(
        bash(
            "git stash pop; git stash clear; git branch -D feature; git tag -d v1;"
            "git commit --allow-empty -m more; git checkout release; git commit -am mine;"
            "git branch feature/mine; touch .git/HEAD.lock"
        ),
        fail(400),
    )
    session = harness.session()

    session.failure(revertOnFailure=True)

    assert sh(STATE) == before
    left = dict(ref.split() for ref in session.events("workspace/reverted")[0]["data"]["refs"])
    assert list(left) == ["refs/heads/feature/mine", "refs/heads/release"]
    assert sh(f"git log -1 --format=%s {left['refs/heads/release']}") == "mine\n"


def test_a_branch_made_since_a_crash_stays(harness, sh):
    sh(f"{FILES}; {COMMIT}; git branch old")
    harness.model.will(bash("git branch -D old; touch started; sleep 600"), fail(400))
    session = harness.session()
    session.start_prompt(revertOnFailure=True)
    harness.wait_for_file("started")
    os.kill(session.server.pid, signal.SIGKILL)
    harness.wait_until(lambda: "live" not in harness.cli("sessions", "list").stdout)
    sh("git branch mine")

    harness.cli("run", "Go on.", "--resume", session.id, "--revert-on-failure")

    assert sh("git branch; git status -s").split() == ["*", "main", "mine", "old"]


def test_after_git_clean_small_files_come_back_and_the_rest_is_named(harness, sh):
    sh(f"{FILES}; printf '.env\\n*.db\\n.venv\\n' > .gitignore; {COMMIT}")
    sh("mkdir -p .venv/bin .pytest_cache; touch .venv/bin/python .pytest_cache/x")
    sh("echo secret > .env; chmod 600 .env; ln -s ../.env src/.env; truncate -s 1M dev.db")
    harness.model.will(bash("git clean -fdx"), say("Done."))

    result = harness.session().prompt(attempts=2, maxSteps=1, reportDiff=True, reportChanges=True)

    assert sh("cat src/.env; stat -c %a .env") == "secret\n600\n"
    assert result["notRestored"] == [".venv", "dev.db"]
    assert "still gone: .venv, dev.db" in harness.model.last_request.messages[-1].text
    assert Path(result["diffFile"]).read_text() == ""


def test_staged_content_that_git_pruned_comes_back_or_is_named(harness, sh):
    sh(f"{FILES}; {COMMIT}; echo whole > src/a.txt; echo half | tee a.txt 'src/b c'; git add -A")
    sh("echo more | tee -a a.txt 'src/b c'")
    prune = "git reset -q --hard; git gc -q --prune=now; echo pruned"
    harness.model.will(bash(prune), fail(400))

    result = harness.session().failure(revertOnFailure=True).data

    assert harness.model.last_request.tool_results[0].strip() == "pruned"
    assert sh("git show :src/a.txt; cat a.txt") == "whole\nhalf\nmore\n"
    assert result["notRestored"] == [":a.txt", ":src/b c"]


@pytest.mark.parametrize(
    "loss",
    ["rm -rf .git", "git stash clear", "git branch -D side", "git reset -q HEAD^"],
)
def test_commits_that_are_lost_for_good_are_an_error(harness, sh, loss):
    sh(f"{FILES}; {COMMIT}; git branch side $(git commit-tree -m side HEAD^{{tree}})")
    sh("echo mine > a.txt; git stash -q; git commit -q --allow-empty -m second")
    prune = "git reflog expire --expire=now HEAD main; git gc -q --prune=now"
    harness.model.will(bash(f"{loss}; {prune}; echo theirs > a.txt"), fail(400))

    result = harness.session().failure(revertOnFailure=True).data

    assert (result["kind"], "reverted" in result) == ("storage", False)
    assert harness.read("a.txt").startswith("1\n")
