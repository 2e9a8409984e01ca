"""Which hooks an event concerns: a group's `matcher`, and a hook's `if` rule."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

_NAME_LIST = re.compile(r"[\w ,|-]+", re.ASCII)
_RULE = re.compile(r"([\w*-]+)(?:\((.*)\))?", re.DOTALL)
_COMMAND_BREAK = re.compile(r"[;&|\n(){}`]+")


class Matcher:
    """Everything; or exact names between `|` or `,`; or else an unanchored regular expression."""

    def __init__(self, text: str, *, always_a_pattern: bool = False) -> None:
        pattern = "" if text == "*" else text
        if _NAME_LIST.fullmatch(text):  # in any case, since `bash` is our own name for `Bash`
            names = "|".join(name.strip() for name in re.split(r"[,|]", text))
            pattern = f"(?i:^(?:{names})$)" + (f"|{text}" if always_a_pattern else "")
        try:
            self._pattern = re.compile(pattern)
        except re.error as error:
            raise ValueError(f"the matcher {text!r} is not a regular expression: {error}") from None

    def matches(self, names: Collection[str]) -> bool:
        """An event without names takes no matcher."""
        return not names or any(map(self._pattern.search, names))


def split_rule(rule: str) -> tuple[str, str]:
    if not (parts := _RULE.fullmatch(rule.strip())):
        raise ValueError(f"the `if` rule {rule!r} is malformed; write one like 'Bash(git *)'")
    return parts[1], parts[2] or "*"


def rule_applies(rule: str, names: Collection[str], tool_input: Mapping[str, Any]) -> bool:
    """In doubt it applies: a hook that runs too often is better than a guard that does not."""
    tool, pattern = split_rule(rule)
    tools = (tool, "Write") if tool == "Edit" else (tool,)  # Edit rules cover all changes to files
    if not any(fnmatchcase(name, each) for name in names for each in tools):
        return False
    if "Bash" in names:
        return _runs(pattern, tool_input["command"])
    if path := tool_input.get("file_path"):
        glob = re.sub(r"^(~|\.)?/+|\*\*/", "", pattern).rstrip("/")
        return fnmatchcase(path, f"*{glob}") or fnmatchcase(path, f"*{glob}/*")
    return True


def _runs(pattern: str, command: str) -> bool:
    """Whether the pattern's words occur in the command, or in any one part of it."""
    words = _plain(re.sub(r"[: ]\*$", "", pattern)).replace("[", "[[]")
    parts = (command, *_COMMAND_BREAK.split(command))
    return any(fnmatchcase(f" {_plain(part)} ", f"*[ /]{words} *") for part in parts)


def _plain(words: str) -> str:
    return " ".join(re.sub(r"""["'\\]""", "", words).split())
