"""Which files a hook's command names.

Only a shell can follow a command exactly. For a gate we take every word for a possible file,
since one that is missed could be rewritten by the model. For any other hook we look for its own
script alone, since the rest are likely the files that it checks.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from glob import glob

from harness_core.plugins.hooks.file import Hook, HookFile
from sandbox import find_top, within

# Words that may come before a script: interpreters, wrappers, their subcommands, assignments.
_LAUNCHER = re.compile(
    r"\.|source|exec|env|(ba|da|z)?sh|python[\d.]*|node|tsx|bun|deno|ruby|perl|php"
    r"|timeout|time|nice|nohup|command|uv|poetry|pdm|pnpm|npx|run|\d+[smh]?|\w+=.*"
)
_OPTIONS_WITH_A_VALUE = ("--with", "--python", "--project", "--group", "--extra", "-X", "-W")
_OPTIONS_WITHOUT_A_SCRIPT = ("-c", "-m", "-e", "-l", "--check")
_TOP = "${REPOSITORY_TOP}"  # one word, in the place of the command below
_ASKS_FOR_TOP = re.compile(r"\$\(git rev-parse --show-toplevel[^()]*\)")
_PLAIN_WORD = re.compile(r"[\w./~@+*?-]+")
_GLOB_IN_A_FOLDER = re.compile(r"[^*?]*\w/[^/]*[*?][^/]*")  # such as guards/*.sh
_WRITTEN = re.compile(r"""(?:>|\btee(?: +-\w+)* ) *((?:"[^"]*"|'[^']*'|[^\s;&|()<>"'])+)""")


def all_named(file: HookFile, hook: Hook, cwd: str, inside: str) -> list[str]:
    """Each word is tried in cwd and in every folder that a word before it named, as after `cd`."""
    folders, files = [cwd], []
    for spelling in _spellings(_line(hook)):
        word = _expanded(file, spelling, cwd)
        for path in [_path(folder, word) for folder in folders]:
            if os.path.isdir(path) and within(path, inside) and path not in folders:
                folders.append(path)
            elif os.path.isfile(path):
                files.append(path)
            elif _GLOB_IN_A_FOLDER.fullmatch(word):
                files += filter(os.path.isfile, glob(path))
    return [path for path in dict.fromkeys(files) if within(path, inside)]


def own_scripts(file: HookFile, hook: Hook, cwd: str) -> Iterator[str]:
    """In each simple command, the program, or the file that an interpreter is given to run."""
    folder = cwd
    for command in simple_commands(hook):
        words = iter(_expanded(file, word, cwd) for word in command)
        for word in words:
            if word == "cd":
                folder = _path(folder, next(words, "."))
            elif word in _OPTIONS_WITH_A_VALUE:
                next(words, None)
            elif word in _OPTIONS_WITHOUT_A_SCRIPT:
                break
            elif not (word.startswith("-") or _is_launcher(word)):
                if os.path.isfile(path := _path(folder, word)):
                    yield path
                break


def written(hook: Hook, named: list[str]) -> list[str]:
    """Of the files that it names, its records: what it redirects output to, and logs."""
    targets = _WRITTEN.findall(_line(hook))
    names = {os.path.basename(re.sub("[\"']", "", target)) for target in targets}
    return [path for path in named if os.path.basename(path) in names or path.endswith(".log")]


def simple_commands(hook: Hook) -> Iterator[list[str]]:
    words: list[str] = []
    for word in _words(_line(hook)):
        if word in ("if", "then", "else", "do", "!", "{") or not word.strip(";&|()\n"):
            yield words
            words = []
        else:
            words.append(word)
    yield words


def _line(hook: Hook) -> str:
    if hook.args is not None:
        return shlex.join([hook.command, *hook.args])
    return _ASKS_FOR_TOP.sub(_TOP, hook.command)


def _expanded(file: HookFile, word: str, cwd: str) -> str:
    if _TOP in word:
        word = word.replace(_TOP, find_top(cwd) or cwd)
    return file.expand(word, cwd)


def _words(line: str) -> Iterator[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    with suppress(ValueError):  # quoting that only a shell can follow
        yield from lexer


def _spellings(line: str) -> Iterator[str]:
    """The words of a line and of the lines quoted in it, and all that looks like a path."""
    for word in _words(line):
        yield word
        if len(word) < len(line) and re.search(r"\s", word):  # as in `bash -c "…"`
            yield from _spellings(word)
    for word in _PLAIN_WORD.findall(line):  # as in --rules=rules.txt
        yield word
        yield word.partition("/")[2]  # after an unknown $VARIABLE
        module = word.replace(".", "/").strip("/")  # as in `python -m guards.main`
        yield from (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py")


def _is_launcher(word: str) -> bool:
    return bool(_LAUNCHER.fullmatch(word) or _LAUNCHER.fullmatch(os.path.basename(word)))


def _path(folder: str, word: str) -> str:
    word = re.sub(r"^\$(HOME\b|\{HOME\})", "~", word)
    return os.path.normpath(os.path.join(folder, os.path.expanduser(word)))
