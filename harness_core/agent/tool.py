"""What a tool is, and the values that pass through the pipeline."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

import msgspec

from harness_core.agent.seams import SANDBOX
from harness_core.log.messages import Image, ToolSchema
from harness_core.validation import validate

if TYPE_CHECKING:
    from harness_core.agent.session import Session
    from harness_core.agent.turn import Turn

A = TypeVar("A")


class ToolError(Exception):
    """A result that tells the model what went wrong and how to fix it. The turn goes on."""

    def __init__(self, code: str, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.code = code


class Result(msgspec.Struct, frozen=True):
    text: str
    is_error: bool = False
    code: str | None = None
    details: dict[str, Any] | None = None  # logged for readers, never shown to the model
    images: tuple[Image, ...] = ()
    kept_as: str | None = None  # as on a Message


class Call(msgspec.Struct, Generic[A], frozen=True):
    id: str
    tool: Tool[A]
    arguments: A
    raw: dict[str, Any]  # the same arguments as plain data
    turn: Turn
    rewritten: bool = False  # by pre-execute middleware
    approved: bool = False  # the parent allowed this very call

    @property
    def session(self) -> Session:
        return self.turn.session

    def locate(self, name: str) -> str:
        r"""The absolute path that the model means by `name`, where \xNN is a byte outside UTF-8.

        It is not normalised, since `link/..` need not be where it seems.
        """
        name = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), name)
        first, slash, rest = name.partition("/")
        if first in ("$TMPDIR", "${TMPDIR}"):
            first = self.session.scope.get(SANDBOX).tmpdir
        elif first == "~":
            first = os.path.expanduser(first)
        return os.path.join(self.session.cwd, first + slash + rest)


class Decision(msgspec.Struct, frozen=True):
    """What pre-execute middleware wants. "allow" skips neither the guards nor the parent."""

    verdict: Literal["allow", "ask", "deny"] = "allow"
    reason: str = ""
    arguments: dict[str, Any] | None = None  # to use in place of the model's


class Answer(msgspec.Struct, frozen=True):
    granted: bool
    reason: str = ""


class Outcome(msgspec.Struct, frozen=True):
    call: Call[Any]
    result: Result


class Tool(Generic[A]):
    """`arguments` is a `Strict` struct; `Annotated[..., Meta(description=...)]` documents a field.
    It may instead be a JSON Schema: the body then gets a dict, and checks it itself.

    `overlaps`: calls may run beside each other; any other call waits for all before it.
    `asks` sees the final arguments. If the call needs the parent's permission it returns what
    for, and it may raise ToolError. `kind` and `paths` describe the call to the parent.
    `offered` says whether a session gets the tool. `unlisted` names the arguments that its model
    is not told of; they are still accepted.
    """

    def __init__(
        self,
        name: str,
        description: str,
        arguments: type[A] | dict[str, Any],
        run: Callable[[Call[A]], Awaitable[Result | str]],
        *,
        overlaps: bool = False,
        asks: Callable[[Call[A]], str | None] = lambda call: None,
        kind: Literal["read", "search", "execute", "edit", "fetch", "other"] = "other",
        paths: Callable[[Call[A]], Sequence[str]] = lambda call: (),
        offered: Callable[[Session], bool] = lambda session: True,
        unlisted: Callable[[Session], Sequence[str]] = lambda session: (),
    ) -> None:
        self.name = name
        self.description = description
        self.arguments = arguments
        self.run = run
        self.overlaps = overlaps
        self.asks = asks
        self.kind = kind
        self.paths = paths
        self.offered = offered
        self.unlisted = unlisted

    @cached_property
    def schema(self) -> ToolSchema:
        if isinstance(self.arguments, dict):
            return ToolSchema(self.name, self.description, self.arguments)
        (reference,), definitions = msgspec.json.schema_components([self.arguments])
        return ToolSchema(self.name, self.description, _plain(reference, definitions))

    def schema_for(self, session: Session) -> ToolSchema:
        if not (unlisted := self.unlisted(session)):
            return self.schema
        fields = self.schema.parameters["properties"].items()
        listed = {"properties": {name: field for name, field in fields if name not in unlisted}}
        return ToolSchema(self.name, self.description, self.schema.parameters | listed)

    def parse(self, raw: dict[str, Any]) -> A:
        """Raises ValueError. Models write null for "not given", and "5" for 5."""
        if isinstance(self.arguments, dict):
            return cast(A, raw)
        given = {name: value for name, value in raw.items() if value is not None}
        # A list of all keys would name those that are `unlisted`.
        return validate(given, self.arguments, strict=False, list_keys=False)


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Without references, null alternatives or titles: fewer tokens, and every provider agrees."""
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        target = definitions[reference.rpartition("/")[2]]
        schema = {key: value for key, value in target.items() if key != "description"} | schema
    if choices := schema.pop("anyOf", None):
        choices = [_plain(each, definitions) for each in choices if each != {"type": "null"}]
        schema = (choices[0] if len(choices) == 1 else {"anyOf": choices}) | schema
    elif "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    elif "properties" in schema:
        fields = schema["properties"].items()
        schema["properties"] = {name: _plain(field, definitions) for name, field in fields}
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema = {"type": "string"} | schema
    noise = {"title", "additionalProperties"}
    noise |= {key for key in ("default", "required") if not schema.get(key)}
    if schema.get("minLength") == 1:
        noise.add("minLength")
    return {key: value for key, value in schema.items() if key not in noise}
