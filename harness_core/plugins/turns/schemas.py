"""JSON Schemas from parents: which are safe to use, and how values differ from one.

As a program it reads [schema, values] on stdin, and prints their `mismatches`.
"""

import json
import signal
import sys
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

MAX_SECONDS = 10
NAMED_MISMATCHES = 5

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords whose subschemas apply to the very value that their schema applies to.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")


def vet(schema: dict[str, Any]) -> None:
    """Raises ValueError unless validating with it needs nothing from elsewhere, and ends."""
    try:
        TopologicalSorter(_in_place_graph(schema)).prepare()
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: at {error.json_path}, {error.message}") from None
    except Unresolvable as error:
        fix = "nothing is fetched, so put its target under $defs"
        raise ValueError(f"the reference {error.ref!r} leads out of the schema; {fix}") from None
    except CycleError:
        fix = "refer back only from inside properties or items"
        raise ValueError(f"its references form a loop that never ends; {fix}") from None
    except (RecursionError, TypeError, AttributeError) as error:
        raise ValueError(f"it cannot be read ({error}); simplify it") from None


def _in_place_graph(schema: dict[str, Any]) -> dict[int, list[int]]:
    """For each subschema that can be reached, those that it applies to the same value."""
    dialect = validator_for(schema, Draft202012Validator)
    dialect.check_schema(schema)
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    base = root.id() or ""
    pending = [(schema, Registry().with_resource(base, root).crawl().resolver(base))]
    graph: dict[int, list[int]] = {}
    targets: list[tuple[Any, Any]] = []
    while pending or targets:
        referred = not pending  # all that the metaschema has seen comes first
        node, resolver = (pending or targets).pop()
        if id(node) in graph or isinstance(node, bool):
            continue
        if referred:
            dialect.check_schema(node)
        applied = [node.get(keyword) for keyword in _IN_PLACE]
        applied += [each for many in applied if isinstance(many, list) for each in many]
        applied += [each for name in _IN_PLACE_BY_NAME for each in node.get(name, {}).values()]
        for target in (resolver.lookup(node[name]) for name in _REFERENCES if name in node):
            applied.append(target.contents)
            targets.append((target.contents, target.resolver))
        graph[id(node)] = [id(each) for each in applied if isinstance(each, dict)]
        for child in specification.subresources_of(node):
            if isinstance(child, dict):
                inside = resolver.in_subresource(specification.create_resource(child))
                pending.append((child, inside))
    return graph


def mismatches(schema: dict[str, Any], values: list[Any]) -> list[list[str]]:
    """For each value, the first ways in which it does not match."""
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def describe(value: Any) -> list[str]:
        errors = islice(validator.iter_errors(value), NAMED_MISMATCHES)
        causes = (best_match([error]) for error in errors)
        return [f"at {cause.json_path}, {cause.message}" for cause in causes]

    return [describe(value) for value in values]


if __name__ == "__main__":
    signal.alarm(MAX_SECONDS)
    sys.setrecursionlimit(4_000)  # each level of a value takes several frames
    json.dump(mismatches(*json.load(sys.stdin.buffer)), sys.stdout)
