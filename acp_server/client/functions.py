"""The caller's own functions as the model's tools: their schemas, and running one call."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import anyio
from anyio import to_thread
from anyio.lowlevel import checkpoint_if_cancelled
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, to_json

from acp_server.client.errors import RequestRefused
from acp_server.client.link import Json
from acp_server.wire.params import FUNCTION_NAME
from harness_core.text import clip

MAX_RESULT_CHARACTERS = 1_000_000  # fits in a frame; the server shows the model less still
_PREFIX = "arg_"  # keeps a parameter such as `schema` apart from pydantic's own attributes


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        named = function.func if isinstance(function, partial) else function
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self._function = function
        try:
            if not re.match(FUNCTION_NAME, self.name):
                raise ValueError("give it a name of up to 64 ASCII letters, digits and underscores")
            self._parameters = _parameters_of(function)
            self._model = _model_of(self._parameters)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (TypeError, ValueError, NameError, PydanticUserError) as error:
            problem = f"the function {self.name} cannot be a tool: {error}"
            raise RequestRefused(problem, kind="invalid") from None
        del schema["title"]
        description = inspect.getdoc(named) or ""
        self.declaration = {"name": self.name, "description": description, "parameters": schema}

    async def call(self, arguments: Json) -> Json:
        """The answer for the server. What the function raises is the model's to deal with."""
        try:
            text, failed = _as_text(await self._run(self._keywords(arguments))), False
        except _BadArguments as error:
            text, failed = f"Error: bad arguments: {error}", True
        # Uncaught, an exit or some other task's cancellation would end all of the agent's sessions.
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            await checkpoint_if_cancelled()
            text, failed = f"Error: {self.name} raised {type(error).__name__}: {error}", True
        return {"text": clip(text, MAX_RESULT_CHARACTERS), "isError": failed}

    def _keywords(self, arguments: Json) -> Json:
        try:
            # Only from JSON does a strict model take a string for a date, or a list for a tuple.
            checked = self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise _BadArguments("; ".join(faults)) from None
        # A plain default is left to Python, since pydantic would pass a copy of it.
        return {
            each.name: getattr(checked, _PREFIX + each.name)
            for each in self._parameters
            if each.name in arguments or isinstance(each.default, FieldInfo)
        }

    async def _run(self, keywords: Json) -> Any:
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**keywords)
        # It may still return a coroutine, as a decorated one does. Trio takes that only in a list.
        [value] = await to_thread.run_sync(
            lambda: [self._function(**keywords)],
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(1),  # or slow ones would use up the log's readers
        )
        return await value if inspect.isawaitable(value) else value


class _BadArguments(Exception):
    pass


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that the model may give, which leaves out what a `partial` has fixed."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("it yields; return a list instead")
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    for each in parameters:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(f"the model cannot give `{each}` by name; wrap the function")
    fixed = function.keywords if isinstance(function, partial) else {}
    return [each for each in parameters if each.name not in fixed]


def _model_of(parameters: list[inspect.Parameter]) -> type[BaseModel]:
    fields: Json = {}
    for each in parameters:
        shape = Any if each.annotation is each.empty else each.annotation
        default = ... if each.default is each.empty else each.default
        fields[_PREFIX + each.name] = (Annotated[shape, Field(alias=each.name)], default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else to_json(value, fallback=str).decode()
    except PydanticSerializationError:  # the call succeeded, so the model must not repeat it
        return repr(value)


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats the name, and is paid for in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
