"""One search, as a command for ripgrep and as one for git. Both print the same records.

Git is the fallback. It reads only the topmost `.ignore`, takes a UTF-16 file for binary, and
cannot look behind a link.
"""

import os
import re
from typing import Literal

from msgspec import Struct

from harness_core.api import Glob
from sandbox import find_repository, within

MISSING = (126, 127)  # the shell's exit codes for a program that it cannot run
# Skipped even where no ignore file names them, or they would crowd out the project's own files.
DEPENDENCIES = ("node_modules", "site-packages", ".venv", "__pycache__")

_ENTER = 'cd -- "$1" || exit 2; shift'
# Git applies the ignore files above a folder only in a repository, so it is lent an empty one.
# There `.ignore` counts too, and no attribute can make a text file pass for binary.
_LEND_REPOSITORY = """export GIT_DIR="$TMPDIR/.search$0/.git" GIT_WORK_TREE="$0"
mkdir -p "$GIT_DIR/refs" "$GIT_DIR/objects" "$GIT_DIR/info"
echo 'ref: refs/heads/main' 1<>"$GIT_DIR/HEAD"; echo '* !diff' 1<>"$GIT_DIR/info/attributes"
ln -s "$0/.ignore" "$GIT_DIR/info/exclude" 2>/dev/null"""
# Like ripgrep, look into an ignored folder that was asked for by name.
_UNIGNORE = "git check-ignore -q --no-index . 2>/dev/null && export GIT_DIR=/dev/null"


class Query(Struct, frozen=True):
    cwd: str
    folder: str  # a real path
    file: str | None  # the one name in it to search, ignored or not
    glob: Glob
    skipped: tuple[str, ...]  # names of folders
    pattern: str | None = None  # None lists the files
    mode: Literal["content", "files_with_matches", "count"] = "files_with_matches"
    ignore_case: bool = False
    before: int = 0  # lines of context
    after: int = 0
    limit: int = 0  # of hits, or 0 for the usual one
    everything: bool = False  # also what is ignored, skipped or behind a link
    in_order: bool = False  # by path, which costs ripgrep its threads


def commands(query: Query) -> list[list[str]]:
    """In order of preference."""
    repository, cwd = find_repository(query.folder), query.cwd
    top = repository.top if repository else cwd if within(query.folder, cwd) else query.folder

    def shell(*steps: str) -> list[str]:
        return ["/bin/sh", "-c", "\n".join([_ENTER, *steps, 'exec "$@"']), top, query.folder]

    excludes = f"{repository.common_dir}/info/exclude" if repository else os.devnull
    return [
        shell() + _ripgrep(query, repository is not None),
        shell(_LEND_REPOSITORY, _UNIGNORE if query.folder != top else "") + _git(query, excludes),
    ]


def _ripgrep(query: Query, in_repository: bool) -> list[str]:
    argv = ["rg", "--no-config", "--no-ignore-messages", "--no-ignore-global", "--hidden"]
    argv += ["--glob=!.git", "--null"] + ([] if in_repository else ["--no-require-git"])
    argv += ["--sort=path"] if query.in_order else []
    if query.everything:
        argv += ["--no-ignore", "--follow", "--no-messages"]
    else:
        argv += [f"--glob=!{name}/" for name in query.skipped]
    if suffixes := query.glob.suffixes:  # as a type, because --glob would override ignore files
        argv += [*(f"--type-add=wanted:*{suffix}" for suffix in suffixes), "--type=wanted"]
    target, pattern = f"./{query.file or ''}", query.pattern
    if pattern is None:
        return [*argv, "--files", target]
    argv += ["--engine=auto", "--crlf", "--with-filename", "--line-buffered"]
    if query.file:  # it begins as text, and a NUL further on must not hide the rest
        argv += ["--text"]
    if re.search(r"\(\?|\\[1-9K]", pattern):  # these need PCRE2, which fails on bytes outside UTF-8
        argv += ["--encoding=utf-8"]  # replaces them, at a cost in speed
    return [*argv, *_shared_options(query), "--regexp", pattern, target]


def _git(query: Query, excludes: str) -> list[str]:
    argv = ["git", "-c", f"core.excludesFile={excludes}", "grep", "--no-index", "--null"]
    argv += ["--no-color", "--no-column", "--no-full-name", "--perl-regexp"]
    if (pattern := query.pattern) is None:
        argv += ["--files-without-match", "-e", "(*COMMIT)(*FAIL)"]
    else:
        past_bom = re.sub(r"^\^(?![*+?{])", "^(?:\ufeff)?", pattern)  # as ripgrep reads it
        argv += ["-I", *_shared_options(query), "-e", f"(*ANYCRLF){past_bom}"]
    if query.file:
        return [*argv, "--", f":(literal){query.file}"]
    paths = [f"*{suffix}" for suffix in query.glob.suffixes]
    if query.everything:
        return [*argv, "--", *paths]
    paths += [f":(exclude,glob)**/{name}/**" for name in query.skipped]
    return [*argv, "--exclude-standard", "--", *paths]


def _shared_options(query: Query) -> list[str]:
    options = ["--ignore-case"] if query.ignore_case else []
    if query.mode != "content":
        return [*options, "--count" if query.mode == "count" else "--files-with-matches"]
    context = [f"--before-context={query.before}", f"--after-context={query.after}"]
    return [*options, "--line-number", "--column", *context]
