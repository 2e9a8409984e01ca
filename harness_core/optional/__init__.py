"""Plugins that are off until asked for. They use `harness_core.api` and nothing else of ours."""


def require_extra(module: str, extra: str) -> None:
    """Fail at start, and not in a task, if an extra's library is missing. Does not import it."""
    from importlib.util import find_spec

    try:
        found = find_spec(module)
    except ModuleNotFoundError:
        found = None
    if found is None:
        raise ValueError(f"{module} is not installed; install acp-harness with the [{extra}] extra")
