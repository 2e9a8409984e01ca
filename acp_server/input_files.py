"""What `run` reads from a file or from stdin: a task, or a schema."""

from typing import Any

from acp_server.wire.framing import MAX_INCOMING
from harness_core.errors import HarnessError
from harness_core.text import parse_json


def read_text(source: str | int, name: str) -> str:
    try:
        with open(source, encoding="utf-8-sig") as file:
            text = file.read(MAX_INCOMING + 1)
    except OSError as error:
        raise HarnessError("invalid", f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise HarnessError("invalid", f"{name} is not UTF-8; save it as UTF-8") from None
    if len(text) > MAX_INCOMING:
        problem = f"{name} is over the limit of {MAX_INCOMING >> 20} Mi characters"
        raise HarnessError("invalid", f"{problem}; put large input in the workspace and name it")
    return text


def read_schema(path: str) -> dict[str, Any]:
    try:
        schema = parse_json(read_text(path, path))
    except ValueError as error:
        raise HarnessError("invalid", f"{path} is not JSON ({error}); fix it") from None
    if not isinstance(schema, dict):
        raise HarnessError("invalid", f"{path} is not a JSON Schema; write it as an object")
    return schema
