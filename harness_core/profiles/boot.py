"""From rows to a running root scope."""

from collections.abc import Mapping
from importlib import import_module
from inspect import iscoroutinefunction

from harness_core.agent.seams import HOME, LOOP, MODEL, STORE
from harness_core.errors import HarnessError
from harness_core.kernel import Plugin, Scope, load_order
from harness_core.profiles.rows import Row
from harness_core.validation import Strict, validate

# What no session can do without, so that a lack shows at start and not at the first prompt.
_SESSIONS = Plugin(lambda scope, config: None, needs=(STORE, MODEL, LOOP))


def boot(rows: Mapping[str, Row], home: str) -> Scope:
    """Import, validate and apply the enabled rows. A disabled row is never imported."""
    scope = Scope()
    scope.provide(HOME, home)
    plugins = {name: import_plugin(row) for name, row in rows.items() if not row.disabled}
    for name in load_order(plugins | {"(sessions)": _SESSIONS}, scope)[:-1]:
        config = read_config(rows[name], plugins[name])
        try:
            if iscoroutinefunction(plugins[name].apply):  # it would be skipped without a word
                raise ValueError("its `apply` is async; make it plain, and await in SESSION_START")
            plugins[name].apply(scope, config)
        except HarnessError:
            raise
        except Exception as error:  # a ValueError is the plugin's own word on its config
            cause = error if isinstance(error, ValueError) else f"the plugin failed with {error!r}"
            raise HarnessError("config", f"{name}: {cause}") from None
    return scope


def import_plugin(row: Row) -> Plugin:
    module, _, attribute = row.plugin.partition(":")
    where = f"{row.origin}: row {row.id!r}"
    try:
        plugin = getattr(import_module(module), attribute or "PLUGIN")
    except Exception as error:
        problem = f"cannot load {row.plugin!r} ({type(error).__name__}: {error})"
        raise HarnessError("config", f"{where}: {problem}; fix the name, or install it") from None
    if not isinstance(plugin, Plugin):
        raise HarnessError("config", f"{where}: {row.plugin!r} is not a Plugin; name one that is")
    return plugin


def read_config(row: Row, plugin: Plugin) -> Strict:
    """Flags and variables are text, so a row that has any is read leniently."""
    data = row.config | {setting.key: setting.value for setting in row.settings}
    try:
        return validate(data, plugin.config, strict=not row.settings)
    except ValueError as error:
        blamed = [each.origin for each in row.settings if f"`{each.key}" in str(error)]
        where = blamed[0] if blamed else f"{row.origin}: row {row.id!r}"
        raise HarnessError("config", f"{where}: {error}") from None
