"""For any changes, a revert restores the tree, and git makes the attempt from the patch."""

import io
import os
import shlex
import shutil
import stat
import subprocess
from itertools import count

from hypothesis import HealthCheck, Phase, example, given, settings, strategies as st

from conformance.model import bash, fail
from harness_core.plugins.turns.workspace.ignores import Ignores
from harness_core.plugins.turns.workspace.patch import Version, _difference

NAMES = ["a", "b", "a.b", "sp ace", "-n", 'q"\\', "line\nbreak", "é", os.fsdecode(b"\xff")]
LINES = [b"one\n", b"two\n", b"}\n", b"\n", b"crlf\r\n", b"cr\r", b"-- x\n", b"\xe9", b"\0", b" \n"]

paths = st.lists(st.sampled_from(NAMES[:2]) | st.sampled_from(NAMES), min_size=1, max_size=3).map(
    lambda names: shlex.quote("./" + "/".join(names))
)
data = st.lists(st.sampled_from(LINES), max_size=12).map(
    lambda lines: "'" + "".join(f"\\{byte:03o}" for byte in b"".join(lines)) + "'"
)
steps = st.one_of(
    st.builds("mkdir -p {0}; rm -rf {0}; printf {1} > {0}".format, paths, data),
    st.builds("printf {1} >> {0}".format, paths, data),
    st.builds("rm -rf {}".format, paths),
    st.builds("mkdir -p {}".format, paths),
    st.builds("mv -T {} {}".format, paths, paths),
    st.builds("ln -T {} {}".format, paths, paths),
    st.builds("rm -rf {0}; ln -sT {1} {0}".format, paths, paths),
    st.builds("chmod {1} {0}".format, paths, st.sampled_from(["700", "755", "u+x", "go-r", "g+w"])),
    st.builds("test -f {0} && chmod a-x {0}".format, paths),
    st.builds("touch {}".format, paths),
)
git_steps = st.sampled_from(
    [
        "git add -A",
        "git commit -qam more",
        "git checkout -qb other",
        "git checkout -q --detach",
        "git reset -q --hard",
        "git rm -rq --cached .",
        "git clean -qfd",
    ]
)
GIT_STATE = "git symbolic-ref -q HEAD || :; git rev-parse HEAD; git ls-files --stage"


def seeded(examples):
    return settings(
        max_examples=int(os.environ.get("EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )


def script(lines):
    """Names that are not UTF-8 cannot cross JSON, so bash is given their escapes."""
    return "\n".join(["set +e", *lines, "true"]).replace(NAMES[-1], "'$'\\xff''")


def as_git_sees(tree):
    return {
        path: (stat.S_IFMT(mode), mode & stat.S_IXUSR, content)
        for path, (mode, content) in tree.items()
        if not stat.S_ISDIR(mode)
    }


def test_reverting_restores_the_tree_and_the_patch_restores_the_attempt(harness, sh, contents):
    server, numbers = harness.serve(), count()

    @seeded(40)
    @given(
        committed=st.lists(steps, min_size=3, max_size=10),
        uncommitted=st.lists(steps | git_steps, max_size=4),
        attempt=st.lists(steps | steps | git_steps, min_size=2, max_size=10),
        in_git=st.booleans(),
    )
    @example(
        ["echo x > a", "mkdir b", "echo y > b/a"],
        [],
        ["rm -r a b", "mkdir a", "echo z > a/b", "ln -s a b"],
        True,
    )
    def holds(committed, uncommitted, attempt, in_git):
        (folder := harness.root / f"tree-{next(numbers)}").mkdir()
        commit = ["git init -q", "git add -A", "git commit -q --allow-empty -m first"]
        sh(script([*committed, *(commit if in_git else []), *uncommitted]), folder)
        before, git_before = contents(folder), in_git and sh(GIT_STATE, folder)
        attempted = {}

        def respond(request):
            if not request.tool_results:
                return bash(script(attempt))
            attempted.update(contents(folder))
            return fail(400)

        harness.model.respond = respond
        session = server.new_session(folder)
        result = session.failure(revertOnFailure=True, reportChanges=True).data
        session.close()

        assert (result["kind"], contents(folder)) == ("provider", before)
        assert (in_git and sh(GIT_STATE, folder)) == git_before
        old, new = as_git_sees(before), as_git_sees(attempted)
        differing = {path for path in old | new if old.get(path) != new.get(path)}
        assert result["changedFiles"] == sorted(
            path.replace(NAMES[-1], "\ufffd") for path in differing
        )
        sh("find . -mindepth 1 -type d -empty ! -path './.git/*' -delete", folder)  # as in a clone
        sh(f"git apply --allow-empty {result['diffFile']}", folder)
        assert as_git_sees(contents(folder)) == new
        shutil.rmtree(folder)

    holds()


def test_git_applies_the_hunks_of_any_two_texts_both_ways(tmp_path):
    lines = st.lists(st.integers(0, 3) | st.integers(0, 40), max_size=40)
    texts = st.builds(
        lambda numbers, end: b"\n".join(b"%d" % n for n in numbers) + end,
        lines,
        st.sampled_from([b"", b"\n"]),
    )

    @seeded(60)
    @given(old=texts, cut=st.integers(0, 99), put=texts, end=texts)
    def holds(old, cut, put, end):
        new = old[:cut] + put + old[cut + 5 :] + end[:9] + b"!"
        patch = io.BytesIO()
        patch.writelines(_difference("f", Version(0o100644, old), Version(0o100644, new), "sha1"))
        (tmp_path / "f").write_bytes(old)
        for direction, wanted in ([], new), (["--reverse"], old):
            subprocess.run(
                ["git", "apply", *direction], input=patch.getvalue(), cwd=tmp_path, check=True
            )
            assert (tmp_path / "f").read_bytes() == wanted

    holds()


def test_ignore_rules_mean_what_they_mean_to_git(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    names = ["a", "b", "ab", "a.c", "A1", "!a", "#a", "a ", "[a"]
    files = [f"{folder}{name}" for folder in ("d/", "d/e/", "e/d/f/", "") for name in names]
    for path in files:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    pieces = [
        *names,
        "d",
        "e",
        "*",
        "**",
        "?",
        "*.c",
        "a*",
        "*a*b",
        "[ab]",
        "[!a]*",
        "[a-c]?",
        "[]a]",
    ]
    pieces += ["[[:upper:]]*", "\\!a", "\\#a", "a\\ ", "[z-a]", "a\\", "***"]
    rules = st.builds(
        lambda *parts: "".join(parts),
        st.sampled_from(["", "", "!", "/", "!/"]),
        st.lists(st.sampled_from(pieces), min_size=1, max_size=3).map("/".join),
        st.sampled_from(["\n", "\n", "/\n", "\r\n", "  \n"]),
    )
    texts = st.lists(rules, max_size=5).map(lambda lines: "".join(lines).encode())

    @seeded(150)
    @given(top=texts, inner=texts)
    @example(b"\xef\xbb\xbfa\r\nd/**\n!d/e/\n!d/**/b", b"!ab")
    def holds(top, inner):
        given = {".gitignore": top, "d/.gitignore": inner}
        for path, text in given.items():
            (tmp_path / path).write_bytes(text)
        listing = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
        seen = subprocess.check_output(listing, cwd=tmp_path, text=True).split("\0")
        ignores = Ignores(given, "")
        assert [path for path in files if not ignores.covers(path)] == [
            path for path in files if path in seen
        ]

    holds()


def test_a_rule_of_many_stars_is_quick():
    assert not Ignores({".gitignore": b"*a" * 50 + b"*b"}, "").covers("a" * 250)
