"""The agent under test, and how it is pointed at the scripted model."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from conformance.peers import DUMMY_KEY, Launch


class Subject(NamedTuple):
    """`launch` takes the model's URL and an empty folder. `patience` bounds each wait."""

    launch: Callable[[str, Path], Launch]
    strict: bool = False
    patience: float = 20
    scratch: Path | None = None  # where each run makes its folder


def command(argv: Sequence[str]) -> Callable[[str, Path], Launch]:
    """Run `argv`, with {url} and {home} filled in and the usual variables set."""
    if not (program := shutil.which(argv[0])):
        raise FileNotFoundError(f"{argv[0]} is not a program: check the command after --")
    # The agent starts in a scratch folder, where a relative path to a script would mean nothing.
    words = [os.path.abspath(word) if os.path.isfile(word) else word for word in argv[1:]]

    def launch(url: str, home: Path) -> Launch:
        pointers = {
            "ACP_HARNESS_BASE_URL": url,
            "ACP_HARNESS_MODEL": "scripted",
            "ACP_HARNESS_HOME": str(home),
            "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
            "DEEPSEEK_BASE_URL": url,
            "OPENAI_BASE_URL": url,
        }
        vendors = ("ACP_HARNESS", "ANTHROPIC", "DEEPSEEK", "OPENAI")
        keys = {f"{vendor}_API_KEY": DUMMY_KEY for vendor in vendors}
        filled = [word.replace("{url}", url).replace("{home}", str(home)) for word in words]
        return Launch([os.path.abspath(program), *filled], {**os.environ, **pointers, **keys})

    return launch
