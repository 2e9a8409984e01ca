"""The `grep` and `glob` tools. The code that searches is imported on first use."""

from typing import Annotated, Literal

from msgspec import Meta

from harness_core.api import SANDBOX, TOOLS, Plugin, Scope, Strict, Tool
from harness_core.tools import on_first_use

Lines = Annotated[int, Meta(ge=0)]


class Grep(Strict, frozen=True):
    """A search of file contents."""

    pattern: Annotated[str, Meta(max_length=10_000)]
    path: str = ""
    glob: Annotated[str, Meta(max_length=1_000, description="Only these files, as *.py")] = ""
    ignore_case: bool = False
    context: Annotated[Lines, Meta(description="Lines around each match")] = 0
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    before: Lines = 0
    after: Lines = 0
    limit: Lines = 0


class Find(Strict, frozen=True):
    """A search of file names."""

    pattern: Annotated[str, Meta(min_length=1, max_length=1_000)]
    path: str = ""
    limit: Lines = 0


GREP = Tool(
    "grep",
    "Search files for a Perl-style regex, line by line. Gives path:line:text. Skips ignored "
    "files and installed dependencies, unless path names them.",
    Grep,
    on_first_use("searching", "grep"),
    overlaps=True,
    kind="search",
    unlisted=lambda session: ("before", "after", "limit"),  # for models used to other agents
)
GLOB = Tool(
    "glob",
    "List the files that match, as *.py (any depth) or src/**/*.{ts,tsx}. Skips what grep does.",
    Find,
    on_first_use("searching", "glob"),
    overlaps=True,
    kind="search",
    unlisted=lambda session: ("limit",),
)


def apply(scope: Scope, config: object) -> None:
    scope.add(TOOLS, GREP)
    scope.add(TOOLS, GLOB)


PLUGIN = Plugin(apply, needs=(SANDBOX,))
