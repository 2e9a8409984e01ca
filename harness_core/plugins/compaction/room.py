"""How much room a session has, and how much of it is used. All sizes are in tokens."""

from collections.abc import Iterable

import msgspec

from harness_core.api import MODEL, Node, Session, events
from harness_core.plugins.compaction import MAX_REPLY_SHARE, Config

Step = list[Node]  # a message, and the results of its calls: these are never parted


class Room:
    def __init__(self, session: Session, config: Config) -> None:
        self.session = session
        self.state = session.log.state
        self.rest_until = 0  # after a compaction that fell short, the size at which to try again
        self.provider_clears_before = 0  # results older than this event are left to the provider
        self._config = config
        self._learnt_windows: dict[str, int] = {}  # by the model's name

    @property
    def window(self) -> int:
        model = self.session.scope.get(MODEL)
        return self._learnt_windows.get(model.name, model.context_window)

    @window.setter
    def window(self, tokens: int) -> None:
        self._learnt_windows[self.session.scope.get(MODEL).name] = tokens

    @property
    def affordable(self) -> int:
        """The part of the window that costs the model's lowest price."""
        return min(self.window, self.session.model_facts.tier_tokens or self.window)

    @property
    def trigger(self) -> float:
        # Some providers count the room for the reply as part of the request.
        reply = min(
            self.session.scope.get(MODEL).max_output_tokens or 0, MAX_REPLY_SHARE * self.window
        )
        return min(self._config.trigger * self.affordable, self.window - reply)

    @property
    def used(self) -> int:
        if not self.provider_clears_before:
            return self.state.context_tokens
        cleared = sum(node.size - self.size(node) for node in self.state.surface)
        return self.state.context_tokens - self.state.tokens_in(cleared)

    def size(self, node: Node) -> int:
        """In bytes, as the model gets it."""
        return 0 if self._is_left_to_provider(node) and not node.message.kept_as else node.size

    def tokens(self, nodes: Iterable[Node]) -> int:
        return self.state.tokens_in(sum(map(self.size, nodes)))

    def with_clearing(self, start: events.RequestStart) -> events.RequestStart:
        """`start`, with how many of its results the provider is to clear."""
        if not self.provider_clears_before:
            return start
        count = sum(map(self._is_left_to_provider, self.state.surface[: start.up_to]))
        return msgspec.structs.replace(start, cleared_results=count)

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        for node in self.state.surface:
            if node.message.role == "tool":
                steps[-1].append(node)
            else:
                steps.append([node])
        return steps

    def older_steps(self, fitting: float = float("inf")) -> list[Step]:
        """All but the latest steps, and few enough that a request of them has `fitting` tokens."""
        steps, used, retained = self.steps(), self.used, self._config.retain * self.affordable
        spared = self.tokens(steps.pop())
        while steps and (spared + self.tokens(steps[-1]) <= retained or used - spared > fitting):
            spared += self.tokens(steps.pop())
        return steps

    def _is_left_to_provider(self, node: Node) -> bool:
        is_old_result = node.origin < self.provider_clears_before and node.message.role == "tool"
        return is_old_result and self.session.model_facts.clears_results
