"""What a parent chooses for a whole session: the model, the reasoning effort, a step limit."""

from typing import Any

from msgspec.structs import replace

from acp_server.wire.jsonrpc import Json
from harness_core.api import MODEL, MODEL_MENU, HarnessError, Key, Session, clip, events, suggest

MAX_STEPS = "maxSteps"


class Choices(events.Payload, frozen=True):
    """What the parent has chosen so far. It holds after `session/resume` and `session/fork` too."""

    TYPE = "session/choices"
    model: str | None = None
    reasoning_effort: str | None = None
    max_steps: int | None = None


STEP_LIMIT: Key[int] = Key("step-limit")


def config_options(session: Session) -> list[Json]:
    if not (menu := session.scope.find(MODEL_MENU)):
        return []
    model = session.scope.get(MODEL)
    effort = model.reasoning_effort or "default"
    return [
        _select("model", "Model", "model", model.name, menu.models()),
        _select("reasoning_effort", "Reasoning effort", "thought_level", effort, menu.efforts()),
    ]


def set_config_option(session: Session, config_id: str, value: str) -> None:
    if config_id not in (known := [option["id"] for option in config_options(session)]):
        fix = suggest(config_id, known) if known else "this server's model is fixed"
        raise HarnessError("invalid", f"there is no config option {clip(config_id, 100)!r}; {fix}")
    menu = session.scope.get(MODEL_MENU)
    if config_id == "model":
        menu.choose(model=value)
    else:
        menu.choose(effort=value)
    session.log.append(replace(session.log.latest(Choices) or Choices(), **{config_id: value}))


def within_step_limit(session: Session, options: dict[str, Any]) -> dict[str, Any]:
    """A prompt may lower the session's limit, and never raise it."""
    limit, asked = session.scope.find(STEP_LIMIT), options.get(MAX_STEPS)
    if limit and (asked is None or (isinstance(asked, int) and asked > limit)):
        return options | {MAX_STEPS: limit}
    return options


def _select(id: str, name: str, category: str, current: str, values: list[str]) -> Json:
    return {
        "id": id,
        "name": name,
        "category": category,
        "type": "select",
        "currentValue": current,
        "options": [{"value": value, "name": value} for value in values],
    }
