"""Reading a skill or a rule: its text, and the YAML between two `---` lines at its top."""

import asyncio
import os
import re
import stat
from functools import lru_cache
from typing import TypeVar

from harness_core.api import logger, validate
from sandbox import Sandbox

T = TypeVar("T")

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Many published skills hold `description: Use when: ...`, which other agents accept.
_UNQUOTED_PROSE = re.compile(
    r"""(?m)^(description|argument-hint|(?!name:|disable-)[\w-]+(?!: *[\[{])):[ \t]+(?=[^\s"'|>])"""
)


async def read_text(sandbox: Sandbox, path: str, limit: int) -> str:
    """The text of the first `limit` bytes, however large the file is, or OSError."""
    fd = await sandbox.open(path, os.O_RDONLY)
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError("it is not a regular file")
        data = os.read(fd, limit + 1)
    finally:
        os.close(fd)
    if b"\0" in data:
        raise OSError("it is not UTF-8 text; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", cut(data, limit, path))


def cut(data: bytes, limit: int, path: str) -> str:
    text = data[:limit].decode("utf-8-sig", "replace")
    return text if len(data) <= limit else f"{text}\n[cut here; the rest is in {path}]"


def warn_skipped(path: str, error: Exception) -> None:
    logger().warning("a file was skipped", path=path, cause=str(error))


def split_front_matter(text: str) -> tuple[str | None, str]:
    """The front matter, if there is any, and the rest."""
    block = _BLOCK.match(text)
    return (block[1], text[block.end() :].strip()) if block else (None, text.strip())


async def parse_front_matter(text: str, shape: type[T]) -> T:
    """Raises ValueError."""
    return validate(await asyncio.to_thread(_load, text), shape, strict=False)


@lru_cache(maxsize=400)
def _load(text: str) -> object:
    import yaml

    try:  # BaseLoader builds only strings, lists and dicts
        return yaml.load(_UNQUOTED_PROSE.sub(r"\1: >-\n ", text), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not YAML: {error}") from None
