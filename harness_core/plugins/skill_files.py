"""Reading skill folders. Imported only when there is one."""

import asyncio
import os
import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from harness_core.api import validate, well_formed
from harness_core.plugins.guidance import read_text, spellings, warn_skipped
from sandbox import Sandbox

MAX_SKILLS = 100
MAX_ENTRIES = 1_000  # looked at in one folder
MAX_FRONT_MATTER_BYTES = 8_192
MAX_DESCRIPTION_CHARACTERS = 500
MAX_SKILL_BYTES = 100_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Many published skills hold `description: Use when: ...`, which other agents accept.
_UNQUOTED_PROSE = re.compile(
    r"""(?m)^(description|argument-hint|(?!name:|disable-)[\w-]+(?!: *[\[{])):[ \t]+(?=[^\s"'|>])"""
)
_NAME = re.compile(r"\w[\w .:-]{0,63}")


class FrontMatter(msgspec.Struct, frozen=True, rename="kebab"):
    description: str
    name: str = ""
    disable_model_invocation: bool = False


class Skill(msgspec.Struct, frozen=True):
    name: str
    description: str
    path: str
    sandbox: Sandbox | None  # what reads it; None for the operator's own

    async def read_body(self) -> str:
        text = await read_text(self.sandbox, self.path, MAX_SKILL_BYTES)
        front = _FRONT_MATTER.match(text)
        return (text[front.end() :] if front else text).strip()


async def find_skills(folders: Sequence[tuple[str, Sandbox | None]]) -> dict[str, Skill]:
    """Of two skills with one name, the one in the earlier folder counts."""
    skills: dict[str, Skill] = {}
    for folder, sandbox in folders:
        for default_name, path in await _skill_files(folder, sandbox):
            if len(skills) == MAX_SKILLS:
                warn_skipped(path, ValueError(f"only the first {MAX_SKILLS} skills are offered"))
                return skills
            try:
                if skill := await _read_skill(default_name, path, sandbox):
                    skills.setdefault(skill.name, skill)
            except (OSError, ValueError) as error:
                warn_skipped(path, error)
    return skills


async def _skill_files(folder: str, sandbox: Sandbox | None) -> list[tuple[str, str]]:
    try:
        entries = await sandbox.listdir(folder) if sandbox else os.listdir(folder)
    except OSError as error:
        warn_skipped(folder, error)
        return []
    found = []
    for entry in sorted(entries)[:MAX_ENTRIES]:
        paths = [f"{folder}/{entry}/{name}" for name in spellings("SKILL.md")]
        if entry.endswith(".md") and entry != "README.md":
            paths.append(f"{folder}/{entry}")
        if path := next(filter(os.path.lexists, paths), None):
            found.append((entry.removesuffix(".md"), path))
    return found


async def _read_skill(default_name: str, path: str, sandbox: Sandbox | None) -> Skill | None:
    block = _FRONT_MATTER.match(await read_text(sandbox, path, MAX_FRONT_MATTER_BYTES))
    if block is None:
        size = f"at most {MAX_FRONT_MATTER_BYTES} bytes"
        raise ValueError(f"it must begin with front matter of {size}, between two --- lines")
    front = await asyncio.to_thread(_parse, block[1])
    name = front.name if _NAME.fullmatch(front.name) else default_name
    if not _NAME.fullmatch(name):
        raise ValueError("its name must be at most 64 letters, digits and hyphens")
    if front.disable_model_invocation:
        return None
    description = " ".join(front.description.split())[:MAX_DESCRIPTION_CHARACTERS]
    return Skill(name, well_formed(description), path, sandbox)


@lru_cache(maxsize=4 * MAX_SKILLS)
def _parse(text: str) -> FrontMatter:
    import yaml

    try:  # BaseLoader builds only strings, lists and dicts
        data = yaml.load(_UNQUOTED_PROSE.sub(r"\1: >-\n ", text), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not YAML: {error}") from None
    return validate(data, FrontMatter, strict=False)
