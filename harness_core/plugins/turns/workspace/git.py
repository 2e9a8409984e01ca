"""What the record needs of git. Git runs in the sandbox, since a repository can name programs."""

import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from harness_core.api import clip
from sandbox import Sandbox, SandboxBroken

MAX_SECONDS = 120
MAX_RULES_BYTES = 1 << 20
_MAX_OUTPUT_BYTES = 1 << 30
_BATCH_BYTES = 100_000
_SHA1_LINE = len("H 100644 ") + 40 + len(" 0")

_PREAMBLE = """set -e; shopt -s nullglob extglob
git() { command git -c core.fsmonitor=false "$@"; }
"""
# The index, a merge, rebase or bisection under way, and the locks that a killed git leaves.
_STATE = (
    "@(index|index.lock|HEAD.lock|*_HEAD|MERGE_*|*_MERGE|SQUASH_MSG|rebase-*|sequencer|BISECT_*)"
    " refs/@(bisect) info/@(exclude|sparse-checkout)"
)
_SAVE = f"""
git symbolic-ref -q HEAD || echo
git rev-parse -q --verify HEAD || echo
tar -cf - -T /dev/null {_STATE}
"""
_RESTORE = f"""branch=$1; commit=$2
rm -rf -- {_STATE}
tar -xf - --no-same-owner
if [ -z "$branch" ]; then git update-ref --no-deref HEAD "$commit"; exit; fi
[ "$(git symbolic-ref -q HEAD)" = "$branch" ] || git symbolic-ref HEAD "$branch"
[ "$(git rev-parse -q --verify HEAD)" != "$commit" ] || exit 0
if [ -n "$commit" ]; then git update-ref "$branch" "$commit"; else git update-ref -d "$branch"; fi
"""
# Submodules' commits and what a sparse checkout leaves out need not be among the objects.
_MISSING = """cd "./$1"
git ls-files -t --stage :/ | grep -v -e '^S' -e '^. 160000' | cut -d' ' -f3 |
    git cat-file --batch-check | sed -n 's/ missing$//p'
"""
_MEND = """cd "./$1"; missing=$(mktemp); trap 'rm "$missing"' EXIT; cat > "$missing"
git ls-files -z --stage :/ | grep -zFf "$missing" | while IFS= read -rd '' entry; do
    path=${entry#*$'\t'}
    [ ! -L "$path" ] && blob=$(git hash-object -w -- "$path") && [[ $entry = *$blob* ]] ||
        printf '%s\\0' "$path"
done
"""
_LARGE_INDEX = """[ "$(wc -c < "$(git rev-parse --git-path index)")" -gt 500000 ] || exit 0
git ls-files -z -v --stage --cached --modified
"""
_REFS = "git for-each-ref --format='%(refname) %(objectname)' refs/heads refs/tags"
_STASH = """git rev-parse -q --verify refs/stash > /dev/null || exit 0
git log -g --no-show-signature --format='%H %gs' refs/stash --
"""
_WORKTREES = 'set -- "$(git rev-parse --git-common-dir)"/worktrees/*; printf %s "$*"'
# What the filters store goes to a scratch folder, so the repository gains nothing.
_CONVERT = """scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT
export GIT_OBJECT_DIRECTORY=$scratch
blob=$(git -c lfs.storage="$scratch/lfs" hash-object -w --stdin --path="$1")
git cat-file blob "$blob"
"""
_EXCLUDES = """cd "./$1"
users=$(git config --path core.excludesFile) || users=${XDG_CONFIG_HOME:-~/.config}/git/ignore
for file in "$users" "$(git rev-parse --git-path info/exclude)"; do
    if [ -f "$file" ]; then cat -- "$file" || :; echo; fi
done
"""


class Repository(msgspec.Struct, frozen=True):
    git_dir: bytes
    object_format: str
    state: bytes  # a line with HEAD's branch, a line with its commit, and a tar of `_STATE`
    refs: bytes  # a line for each branch and tag
    stash: bytes  # a line for each entry, newest first


class Git:
    """A prefix names a folder of the workspace. A failure is an OSError."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def excludes(self, prefix: str) -> bytes:
        """The ignore rules of the user and of the repository, which are in no `.gitignore`."""
        return (await self._run(_EXCLUDES, prefix))[:MAX_RULES_BYTES]

    async def tracked(self, prefix: str) -> bytes:
        return await self._run('cd "./$1"; git ls-files -z', prefix)

    async def index(self) -> bytes:
        """Each entry with a tag and its blob's id. One that is modified comes again, tagged C.

        Empty for a small repository, whose files are quickly read.
        """
        with suppress(OSError):
            return await self._run(_LARGE_INDEX)
        return b""

    async def save(self, prefix: str) -> Repository | None:
        """None where git is missing or sees no repository: then no command can use one either."""
        script = 'cd "./$1"; git rev-parse --show-object-format --absolute-git-dir || :'
        object_format, _, git_dir = (await self._run(script, prefix))[:-1].partition(b"\n")
        if not git_dir:
            return None
        saved = [await self._in(git_dir, script) for script in (_SAVE, _REFS, _STASH)]
        return Repository(git_dir, object_format.decode(), *saved)

    async def restore(self, saved: Repository, *, after_crash: bool) -> list[bytes]:
        """Returns the other branches and tags that it moved or deleted, each with its commit."""
        if await self._in(saved.git_dir, _SAVE) != saved.state:
            branch, commit, files = saved.state.split(b"\n", 2)
            await self._in(saved.git_dir, _RESTORE, branch, commit, stdin=files)
        # Entries that the turn added stay: they can hold work that is in no patch.
        stash = (await self._in(saved.git_dir, _STASH)).splitlines()
        for entry in reversed(saved.stash.splitlines()):
            if entry not in stash:
                commit, _, message = entry.partition(b" ")
                script = 'git update-ref --create-reflog -m "$2" refs/stash "$1"'
                await self._in(saved.git_dir, script, commit, message)
        return await self._restore_refs(saved, after_crash)

    async def _restore_refs(self, saved: Repository, after_crash: bool) -> list[bytes]:
        then, now = _by_name(saved.refs), _by_name(await self._in(saved.git_dir, _REFS))
        if then == now:
            return []
        if after_crash or await self._in(saved.git_dir, _WORKTREES):
            then |= now  # what is new or has moved may be the user's work, or another worktree's
        deletions = [b"delete %s\n" % name for name in now.keys() - then.keys()]
        updates = [b"update %s %s\n" % ref for ref in then.items() - now.items()]
        for lines in (deletions, updates):  # apart, since `a/b` stands in the way of `a`
            await self._in(
                saved.git_dir, "git update-ref --no-deref --stdin", stdin=b"".join(lines)
            )
        return sorted(b" ".join(ref) for ref in now.items() - then.items())

    async def mend_index(self, prefix: str) -> list[str]:
        """Stores again what `git gc` took of the staged files. Returns those that it cannot."""
        missing = await self._run(_MISSING, prefix)
        return list(split(await self._run(_MEND, prefix, stdin=missing))) if missing else []

    async def conversions(self, paths: list[str]) -> dict[str, str]:
        """The paths that git converts by more than line endings, each with its filter's name."""
        script = "git check-attr -z --stdin ident working-tree-encoding filter"
        with suppress(OSError, SandboxBroken):  # a patch is due even then
            output = await self._run(script, stdin=os.fsencode("\0".join(paths)))
            fields = os.fsdecode(output).split("\0")
            values = zip(fields[::3], fields[2::3], strict=False)
            return {path: value for path, value in values if value not in ("unspecified", "unset")}
        return {}

    async def converted(self, path: str, data: bytes) -> bytes:
        """As git would store them at `path`; as they are, if its filter fails."""
        with suppress(OSError):
            return await self._run(_CONVERT, path, stdin=data)
        return data

    async def _in(
        self, git_dir: bytes, script: str, *arguments: bytes, stdin: bytes = b""
    ) -> bytes:
        script = f'cd "$1"; shift; export GIT_DIR=.\n{script}'
        return await self._run(script, git_dir, *arguments, stdin=stdin)

    async def _run(self, script: str, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        argv = ["bash", "-c", _PREAMBLE + script, "bash", *map(os.fsdecode, arguments)]
        done = await self._sandbox.run(
            argv, stdin=stdin, timeout=MAX_SECONDS, keep=_MAX_OUTPUT_BYTES
        )
        if done.timed_out:
            raise OSError(f"git did not finish within {MAX_SECONDS} s")
        if done.exit_code != 0:
            raise OSError(clip(done.stderr.decode(errors="replace").strip(), 500))
        return done.stdout


def _by_name(refs: bytes) -> dict[bytes, bytes]:
    return dict(line.partition(b" ")[::2] for line in refs.splitlines())


def split(output: bytes) -> Iterator[str]:
    """Git's NUL-ended lines, a few at a time so that other threads get their turn."""
    start = 0
    while start < len(output):
        end = output.index(b"\0", min(start + _BATCH_BYTES, len(output) - 1))
        yield from os.fsdecode(output[start:end]).split("\0")
        start = end + 1


def clean_files(index: bytes) -> dict[str, str]:
    """From `Git.index`: the mode and blob id of each plain file that git finds unchanged."""
    clean = {}
    for line in split(index):
        about, _, path = line.partition("\t")  # such as "H 100644 <40 digits> 0"
        if about.startswith("H 100") and len(about) == _SHA1_LINE:
            clean[path] = about[2:-2]
        else:
            clean.pop(path, None)
    return clean
