"""Where logs are kept. The plugin provides the store that its config names."""

from harness_core.agent.seams import HOME, STORE
from harness_core.kernel import Plugin, Scope
from harness_core.store.jsonl import JsonlStore
from harness_core.validation import Strict


class Config(Strict, frozen=True):
    kind: str = "jsonl"


def apply(scope: Scope, config: Config) -> None:
    scope.provide(STORE, JsonlStore(scope.get(HOME)))


PLUGIN = Plugin(apply, Config, needs=(HOME,), provides=(STORE,))
