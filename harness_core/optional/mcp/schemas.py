"""Makes an MCP tool's schema one that every provider takes: a bad one fails a whole request."""

import json
import re
from typing import Any

import jsonschema_rs

MAX_SCHEMA_CHARACTERS = 100_000

Json = dict[str, Any]

_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule
_DEFINITION = re.compile(r'"#/\$defs/([^"/]+)')
_REFUSED_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")


def portable(schema: object) -> Json:
    """Raises ValueError if there is no such form. The server still checks the arguments."""
    if not isinstance(root := schema or {}, dict) or root.get("type", "object") != "object":
        raise ValueError("its arguments are not an object")
    if len(json.dumps(root)) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"its schema is over {MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        root = _mended({key: value for key, value in root.items() if key != "$schema"}, root)
        jsonschema_rs.meta.validate(root)  # as draft 2020-12, which Anthropic demands
        properties, required = _merged(root, root, set())
    except jsonschema_rs.ValidationError as error:
        raise ValueError(f"its schema is invalid at {error.instance_path}") from None
    except TypeError:  # a reference can lead to where the check above does not look
        raise ValueError("its schema refers to something that is no schema") from None
    except RecursionError:
        raise ValueError("its schema is nested too deep") from None
    if not all(map(_PROPERTY_NAME.fullmatch, properties)):
        raise ValueError("an argument has a name that providers refuse")
    kept = {key: value for key, value in root.items() if key not in _REFUSED_AT_THE_ROOT}
    flat = {"type": "object", "properties": properties}
    needed = {"required": sorted(required)} if required else {}
    return _without_unused_definitions(kept | flat | needed)


def _without_unused_definitions(schema: Json) -> Json:
    """A server made from an OpenAPI file may repeat all of its types in every tool."""
    unused = schema.pop("$defs", {})
    used: Json = {}
    text = json.dumps(schema)
    while names := [name for name in re.findall(_DEFINITION, text) if name in unused]:
        found = {name: unused.pop(name) for name in dict.fromkeys(names)}
        used |= found
        text = json.dumps(found)
    # A name that a reference must escape was not looked for.
    used |= {name: each for name, each in unused.items() if not _PROPERTY_NAME.fullmatch(name)}
    return schema | ({"$defs": used} if used else {})


def _mended(value: Any, root: Json) -> Any:
    """OpenAI and Gemini refuse an array that does not say what it holds, or a broken reference."""
    if isinstance(value, list):
        return [_mended(each, root) for each in value]
    if not isinstance(value, dict):
        return value
    mended = {key: _mended(each, root) for key, each in value.items()}
    if isinstance(reference := value.get("$ref"), str):
        _target(reference, root)
        if reference.startswith(("#/allOf/", "#/anyOf/", "#/oneOf/")):  # which will be gone
            del mended["$ref"]
    return {"items": {}} | mended if value.get("type") == "array" else mended


def _merged(schema: object, root: Json, followed: set[str]) -> tuple[Json, set[str]]:
    """The properties of a schema and all its branches, and those that are always required."""
    if not isinstance(schema, dict):
        return {}, set()
    properties, required = dict(schema.get("properties", {})), set(schema.get("required", ()))
    groups = [[each] for each in schema.get("allOf", ())]
    groups += [schema[word] for word in ("anyOf", "oneOf") if word in schema]
    if (reference := schema.get("$ref")) and reference not in followed:
        followed.add(reference)
        groups.append([_target(reference, root)])
    for alternatives in groups:
        branches = [_merged(each, root, followed) for each in alternatives]
        required |= set.intersection(*(names for _, names in branches))
        for name, shape in (item for more, _ in branches for item in more.items()):
            known = properties.setdefault(name, shape)
            if known != shape:
                properties[name] = {"anyOf": [known, shape]}
    return properties, required


def _target(reference: str, root: Json) -> object:
    start, *steps = reference.split("/")
    found: Any = root if start == "#" else None
    try:
        for step in steps:
            step = step.replace("~1", "/").replace("~0", "~")
            found = found[int(step) if isinstance(found, list) else step]
    except (LookupError, TypeError, ValueError):
        found = None
    if found is None:
        raise ValueError("its schema refers to something that it does not hold")
    return found
