"""Scopes, typed services, typed events, and the plugins that fill them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Generic, TypeVar, cast

from harness_core.diagnostics import logger
from harness_core.errors import HarnessError
from harness_core.validation import Strict

T = TypeVar("T")
R = TypeVar("R")
Next = Callable[[T], Awaitable[R]]


class Key(Generic[T]):
    """Names a service: one value, found in the nearest scope that provides it.

    A subagent finds its caller's value of an `inherited` key until it provides its own.
    """

    def __init__(self, name: str, *, inherited: bool = False) -> None:
        self.name = name
        self.inherited = inherited


class Registry(Generic[T]):
    """Names a list that any plugin may add to."""

    def __init__(self, name: str) -> None:
        self.name = name


class Observed(Registry[Callable[[T], None]]):
    """An event whose listeners can neither change nor stop it."""


class Waterfall(Registry[Callable[[T, Next[T, R]], Awaitable[R]]]):
    """An event whose middleware may pass it on, wrap it, or decide it. The first is outermost."""


class Scope:
    """Owns registrations and effects, and sees those of its ancestors. Closing undoes its own."""

    def __init__(self, parent: Scope | None = None, *, lender: Scope | None = None) -> None:
        """`lender` is where inherited keys are looked up, in place of `parent`."""
        self.parent = parent
        self._lender = lender
        self.effects = AsyncExitStack()
        self._services: dict[Key[Any], Any] = {}
        self._entries: dict[Registry[Any], list[Any]] = {}

    def provide(self, key: Key[T], service: T) -> None:
        if isinstance(key, Registry):  # nothing would ever look for it here
            raise HarnessError("config", f"{key.name!r} is a list; use `add`, not `provide`")
        if key in self._services:
            raise HarnessError("config", f"two plugins provide {key.name!r}; disable one")
        self._services[key] = service

    def find(self, key: Key[T]) -> T | None:
        if key in self._services:
            return cast(T, self._services[key])
        if key.inherited and self._lender:
            return self._lender.find(key)
        return self.parent.find(key) if self.parent else None

    def get(self, key: Key[T]) -> T:
        service = self.find(key)
        if service is None:
            raise HarnessError("config", f"no plugin provides {key.name!r}; add a row that does")
        return service

    def get_or_make(self, key: Key[T], make: Callable[[], T]) -> T:
        """For state that begins on first use: if no scope has it, this one provides it."""
        if self.find(key) is None:
            self.provide(key, make())
        return self.get(key)

    def add(self, registry: Registry[T], entry: T) -> None:
        if isinstance(registry, Key):
            raise HarnessError(
                "config", f"{registry.name!r} is a service; use `provide`, not `add`"
            )
        self._entries.setdefault(registry, []).append(entry)

    def all(self, registry: Registry[T]) -> list[T]:
        """Ancestors' entries first, then in the order added."""
        inherited = self.parent.all(registry) if self.parent else []
        return inherited + self._entries.get(registry, [])

    def emit(self, event: Observed[T], value: T) -> None:
        for listener in self.all(event):
            try:
                listener(value)
            except Exception:
                logger().exception("a listener failed", listening_to=event.name)

    def run(self, event: Waterfall[T, R], value: T, last: Next[T, R]) -> Awaitable[R]:
        proceed = last
        for middleware in reversed(self.all(event)):
            proceed = partial(_call, middleware, proceed)
        return proceed(value)

    async def aclose(self) -> None:
        self._entries.clear()  # listeners go first, so that none sees a half-closed service
        try:
            await self.effects.aclose()
        except Exception:  # every effect has had its turn, and the closer can do nothing more
            logger().exception("a plugin failed to close")
        finally:
            self._services.clear()


def _call(middleware: Callable[..., Awaitable[R]], proceed: object, value: object) -> Awaitable[R]:
    return middleware(value, proceed)


class Plugin:
    """A function of a scope and its validated config.

    `provides` covers services that it puts in the root scope or in each session's.
    """

    def __init__(
        self,
        apply: Callable[[Scope, Any], None],
        config: type[Strict] = Strict,
        *,
        needs: tuple[Key[Any], ...] = (),
        provides: tuple[Key[Any], ...] = (),
    ) -> None:
        self.apply = apply
        self.config = config
        self.needs = needs
        self.provides = provides


def load_order(plugins: Mapping[str, Plugin], scope: Scope) -> list[str]:
    """The ids in the order given, except that a provider comes before all that need it."""
    providers: dict[Key[Any], str] = {}
    for name, plugin in plugins.items():
        for key in plugin.provides:
            if (rival := providers.setdefault(key, name)) != name:
                problem = f"rows {rival!r} and {name!r} both provide {key.name!r}; disable one"
                raise HarnessError("config", problem)

    order: list[str] = []

    def place(name: str, waiting: list[str]) -> None:
        if name in waiting:
            cycle = " -> ".join([*waiting[waiting.index(name) :], name])
            raise HarnessError("config", f"rows need each other ({cycle}); disable one")
        if name in order:
            return
        for key in plugins[name].needs:
            if key in providers:
                place(providers[key], [*waiting, name])
            elif scope.find(key) is None:
                problem = f"row {name!r} needs {key.name!r}; enable or add a row that provides it"
                raise HarnessError("config", problem)
        order.append(name)

    for name in plugins:
        place(name, [])
    return order
