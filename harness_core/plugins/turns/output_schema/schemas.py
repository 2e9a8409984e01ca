"""JSON Schemas from parents: which are safe to use, and how values differ from one.

As a program it reads [schema, values] on stdin, and prints their `mismatches`.
"""

import json
import signal
import sys
from datetime import datetime
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

MAX_SECONDS = 10
NAMED_MISMATCHES = 5
QUICK_SUBSCHEMAS = 10_000  # once each reference is written out

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords whose subschemas apply to the very value that their schema applies to.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_SLOW = {"pattern", "patternProperties", "uniqueItems", "unevaluatedItems", "unevaluatedProperties"}

# Named one by one, since the library's own list depends on what else is installed.
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
_FORMATS.checks("date-time", ValueError)(
    lambda value: not isinstance(value, str) or bool(datetime.fromisoformat(value.upper()))
)

Graph = dict[int, list[int]]


class Survey(NamedTuple):
    keys: set[str]  # the properties that it names
    quick: bool  # validating takes time in proportion to the value


@lru_cache(32)
def survey(schema_text: str) -> Survey:
    """Raises ValueError unless validating with it needs nothing from elsewhere, and ends."""
    try:
        nodes, below, in_place = _subschemas(json.loads(schema_text))
        TopologicalSorter(in_place).prepare()
        lists = [node.get(keyword) for node in nodes for keyword in ("properties", "required")]
        keys = {key for each in lists if isinstance(each, dict | list) for key in each}
        return Survey(keys, all(map(_SLOW.isdisjoint, nodes)) and _is_small(below))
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


def _is_small(below: Graph) -> bool:
    sizes: dict[int, int] = {}
    try:
        for node in TopologicalSorter(below).static_order():
            sizes[node] = 1 + sum(sizes[each] for each in below.get(node, ()))
    except CycleError:
        return False
    return max(sizes.values()) <= QUICK_SUBSCHEMAS


def _subschemas(schema: dict[str, Any]) -> tuple[list[dict[str, Any]], Graph, Graph]:
    """All that can be reached; those right below each; those that it applies to its own value."""
    dialect = validator_for(schema, Draft202012Validator)
    dialect.check_schema(schema)
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    base = root.id() or ""
    pending = [(schema, Registry().with_resource(base, root).crawl().resolver(base))]
    nodes: list[dict[str, Any]] = []
    below: Graph = {}
    in_place: Graph = {}
    targets: list[tuple[Any, Any]] = []
    while pending or targets:
        referred = not pending  # all that the metaschema has seen comes first
        node, resolver = (pending or targets).pop()
        if id(node) in below or isinstance(node, bool):
            continue
        if referred:
            dialect.check_schema(node)
        applied = [node.get(keyword) for keyword in _IN_PLACE]
        applied += [each for many in applied if isinstance(many, list) for each in many]
        applied += [each for name in _IN_PLACE_BY_NAME for each in node.get(name, {}).values()]
        for target in (resolver.lookup(node[name]) for name in _REFERENCES if name in node):
            applied.append(target.contents)
            targets.append((target.contents, target.resolver))
        children = [each for each in specification.subresources_of(node) if isinstance(each, dict)]
        for child in children:
            pending.append((child, resolver.in_subresource(specification.create_resource(child))))
        nodes.append(node)
        in_place[id(node)] = [id(each) for each in applied if isinstance(each, dict)]
        below[id(node)] = list({*in_place[id(node)], *map(id, children)})
    return nodes, below, in_place


def mismatches(schema: dict[str, Any], values: list[Any]) -> list[list[str]]:
    """For each value, the first ways in which it does not match."""
    dialect = validator_for(schema, Draft202012Validator)
    validator = dialect(schema, registry=Registry(), format_checker=_FORMATS)

    def describe(value: Any) -> list[str]:
        errors = islice(validator.iter_errors(value), NAMED_MISMATCHES)
        causes = (best_match([error]) for error in errors)
        return [f"at {cause.json_path}, {cause.message}" for cause in causes]

    return [describe(value) for value in values]


if __name__ == "__main__":
    signal.alarm(MAX_SECONDS)
    sys.setrecursionlimit(4_000)  # each level of a value takes several frames
    json.dump(mismatches(*json.load(sys.stdin.buffer)), sys.stdout)
