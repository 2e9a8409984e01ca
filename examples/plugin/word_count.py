"""Adds a `word_count` tool. It runs in the session's sandbox, as `bash` does."""

from harness_core.api import SANDBOX, TOOLS, Call, Plugin, Scope, Strict, Tool


class Arguments(Strict, frozen=True):
    file_path: str


async def count(call: Call[Arguments]) -> str:
    sandbox = call.session.scope.get(SANDBOX)
    done = await sandbox.run(["wc", "-w", "--", call.arguments.file_path], merge=True, timeout=30)
    return done.stdout.decode(errors="replace")


def apply(scope: Scope, config: Strict) -> None:
    scope.add(TOOLS, Tool("word_count", "Count the words in a file.", Arguments, count))


PLUGIN = Plugin(apply, needs=(SANDBOX,))
