"""Keeps the logs: `jsonl`, one compressed file each, or `sqlite`, one database for all."""

from typing import Literal

from harness_core.agent.seams import HOME, STORE
from harness_core.kernel import Plugin, Scope
from harness_core.validation import Strict


class Config(Strict, frozen=True):
    """`kind` is for new logs. Those of either kind can always be read and resumed."""

    kind: Literal["jsonl", "sqlite"] = "jsonl"


def apply(scope: Scope, config: Config) -> None:
    if config.kind == "sqlite":
        from harness_core.store.sqlite import SqliteStore

        store = SqliteStore(scope.get(HOME))
        scope.effects.callback(store.close)
        scope.provide(STORE, store)
    else:
        from harness_core.store.jsonl import JsonlStore

        scope.provide(STORE, JsonlStore(scope.get(HOME)))


PLUGIN = Plugin(apply, Config, needs=(HOME,), provides=(STORE,))
