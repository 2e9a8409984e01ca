"""Keeps the model from rewriting the hooks that guard it."""

import os
import re
import shlex
from collections.abc import Iterator

from harness_core.api import SANDBOX, SANDBOX_REPORT, HarnessError, Session
from harness_core.plugins.hooks.file import Hook, HookFile
from sandbox.guards import Watch
from sandbox.paths import within, within_any

_LAUNCHER = re.compile(
    r"\.|source|exec|env|(ba|da|z)?sh|python[\d.]*|uv|node|tsx|bun|deno|ruby|perl|php|\w+=.*"
)
_REPOSITORY_ROOT = "$(git rev-parse --show-toplevel)"
_LOGS = (".log", ".jsonl")  # hooks often write these beside themselves


def protected_paths(file: HookFile, cwd: str) -> list[str]:
    """The file, the scripts that it runs, and its folder unless that holds the workspace."""
    paths = [file.path]
    if not within(os.path.realpath(cwd), os.path.realpath(file.folder)):
        paths.append(file.folder)
    for hooks in file.hooks.values():
        paths += (script for _, hook in hooks for script in _scripts(file, hook, cwd))
    return list(dict.fromkeys(paths))


def _scripts(file: HookFile, hook: Hook, cwd: str) -> Iterator[str]:
    """In each simple command, the program, or the first file that an interpreter is given."""
    for words in _simple_commands(hook):
        launched = False
        for word in words:
            path = os.path.normpath(os.path.join(cwd, os.path.expanduser(file.expand(word, cwd))))
            if _LAUNCHER.fullmatch(word) or _LAUNCHER.fullmatch(os.path.basename(word)):
                launched = True
            elif os.path.isfile(path):
                yield path
                break
            elif not launched or word in ("-c", "-m", "-e"):
                break


def _simple_commands(hook: Hook) -> Iterator[list[str]]:
    if hook.args is not None:
        yield [hook.command, *hook.args]
        return
    command = hook.command.replace(_REPOSITORY_ROOT, "${CLAUDE_PROJECT_DIR}")
    lexer = shlex.shlex(command, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    try:
        for word in lexer:
            if word in ("if", "then", "else", "do", "!", "{") or not word.strip(";&|()\n"):
                yield words
                words = []
            else:
                words.append(word)
    except ValueError:
        pass  # quoting that only a shell can follow
    yield words


class Seal:
    """Where the kernel cannot freeze the hooks, notices a change, and then lets none run again."""

    def __init__(self, session: Session) -> None:
        policy = session.scope.get(SANDBOX).policy
        frozen = (
            policy.confined and "unwritable-paths" not in session.scope.get(SANDBOX_REPORT).gaps
        )
        open_folders = [os.path.realpath(folder) for folder in (policy.cwd, *policy.writable)]
        paths = () if frozen else {*policy.unwritable, *map(os.path.realpath, policy.unwritable)}
        self._watch = Watch()
        self._watch.add(path for path in paths if within_any(path, open_folders))
        self._changed: list[str] = []

    def check(self) -> None:
        self._changed += (path for path in self._watch.changes() if not path.endswith(_LOGS))
        if self._changed:
            raise HarnessError(
                "sandbox",
                f"{self._changed[0]} changed, so the hooks can no longer be trusted. Restore it "
                "and open a new session; hooks kept outside the workspace are safe from this.",
            )
