"""Reading skill folders, and the `skill` tool."""

import os
import re
from collections.abc import Iterator, Sequence
from glob import glob

import msgspec

from harness_core.api import (
    PROMPT,
    SANDBOX,
    TOOLS,
    Call,
    Key,
    Result,
    Session,
    Strict,
    Tool,
    ToolError,
    clip,
    suggest,
    well_formed,
)
from harness_core.plugins.guidance import spellings, texts
from sandbox import Sandbox

MAX_SKILLS = 100
MAX_ENTRIES = 1_000  # looked at in one folder
MAX_FRONT_MATTER_BYTES = 8_192
MAX_DESCRIPTION_CHARACTERS = 1_536  # as in Claude Code
MAX_SKILL_BYTES = 100_000
PREFACE = "When a task fits one of these skills, load it with the skill tool before you start:"

_NAME = re.compile(r"\w[\w .:-]{0,63}")


class FrontMatter(msgspec.Struct, frozen=True, rename="kebab"):
    description: str
    name: str = ""
    disable_model_invocation: bool = False


class Skill(msgspec.Struct, frozen=True):
    name: str
    description: str
    path: str


class Arguments(Strict, frozen=True):
    """A skill that the system prompt lists."""

    name: str


_SKILLS: Key[dict[str, Skill]] = Key("skills", inherited=True)


async def offer_skills(session: Session, folders: Sequence[str]) -> None:
    if (skills := session.scope.find(_SKILLS)) is None:
        skills = await _find_skills(session.scope.get(SANDBOX), folders)
        session.scope.provide(_SKILLS, skills)
    if skills or session.spec.tools:  # a parent that names the tool cannot know if there are any
        session.scope.add(TOOLS, _TOOL)
    if skills:
        lines = (f"- {skill.name}: {skill.description}" for skill in skills.values())
        session.scope.add(PROMPT, "\n".join([PREFACE, *lines]))


async def _load(call: Call[Arguments]) -> Result:
    skills, name = call.session.scope.get(_SKILLS), clip(call.arguments.name, 100)
    if name not in skills:
        fix = suggest(name, skills) if skills else "go on without one"
        raise ToolError("UNKNOWN_SKILL", f"there is no skill {name!r}", fix)
    path = skills[name].path
    try:
        text = await texts.read_text(call.session.scope.get(SANDBOX), path, MAX_SKILL_BYTES)
    except OSError as error:
        problem = f"cannot read {path} ({error.strerror or error})"
        raise ToolError("SKILL_UNREADABLE", problem, "go on without it") from None
    _, body = texts.split_front_matter(text)
    text = f"Paths in this skill are relative to {os.path.dirname(path)}\n\n{body}"
    return Result(text, kept_as=f"skill {name}")


_TOOL = Tool("skill", "Load a listed skill's instructions.", Arguments, _load, overlaps=True)


def linked_skills(folder: str) -> Iterator[str]:
    """The links in the operator's folder that lead to a skill, as dotfile managers make them."""
    for _, path in _skill_files(folder, glob("*", root_dir=folder)):
        if os.path.isfile(path) and os.path.realpath(path).lower().endswith(".md"):
            yield from filter(os.path.islink, (path, os.path.dirname(path)))


async def _find_skills(sandbox: Sandbox, folders: Sequence[str]) -> dict[str, Skill]:
    """Of two skills with one name, the one in the earlier folder counts."""
    files: list[tuple[str, str]] = []
    for folder in folders:
        try:
            files += _skill_files(folder, await sandbox.listdir(folder))
        except OSError as error:
            texts.warn_skipped(folder, error)
    skills: dict[str, Skill] = {}
    for default_name, path in files:
        if len(skills) == MAX_SKILLS:
            texts.warn_skipped(path, ValueError(f"only the first {MAX_SKILLS} skills are offered"))
            break
        try:
            if skill := await _read_skill(sandbox, default_name, path):
                skills.setdefault(skill.name, skill)
        except (OSError, ValueError) as error:
            texts.warn_skipped(path, error)
    return skills


def _skill_files(folder: str, entries: list[str]) -> Iterator[tuple[str, str]]:
    """The name and the path of each."""
    for entry in sorted(entries)[:MAX_ENTRIES]:
        paths = [f"{folder}/{entry}/{name}" for name in spellings("SKILL.md")]
        if entry.endswith(".md") and entry != "README.md":
            paths.append(f"{folder}/{entry}")
        if path := next(filter(os.path.lexists, paths), None):
            yield entry.removesuffix(".md"), path


async def _read_skill(sandbox: Sandbox, default_name: str, path: str) -> Skill | None:
    block, _ = texts.split_front_matter(
        await texts.read_text(sandbox, path, MAX_FRONT_MATTER_BYTES)
    )
    if block is None:
        size = f"at most {MAX_FRONT_MATTER_BYTES} bytes"
        raise ValueError(f"it must begin with front matter of {size}, between two --- lines")
    front = await texts.parse_front_matter(block, FrontMatter)
    name = front.name if _NAME.fullmatch(front.name) else default_name
    if not _NAME.fullmatch(name):
        raise ValueError("its name must be at most 64 letters, digits and hyphens")
    if front.disable_model_invocation:
        return None
    description = " ".join(front.description.split())[:MAX_DESCRIPTION_CHARACTERS]
    return Skill(name, well_formed(description), path)
