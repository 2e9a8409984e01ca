"""Writes the reference pages beside this file from the source. `--check` only compares."""

import argparse
import asyncio
import inspect
import json
import pkgutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

import harness_core
from acp_server.cli import COMMANDS
from acp_server.options import AGENT_OPTIONS
from harness_core.api import SessionSpec, ToolSchema, events, open_session
from harness_core.profiles.boot import boot, import_plugin
from harness_core.profiles.rows import Setting, compose

NOTICE = "Generated from the source by `make reference`."
# Enough to load every plugin that adds a tool. No request is made.
ALL_TOOLS = [
    Setting("", "provider", "base_url", "http://localhost/v1"),
    Setting("", "provider", "model", "any"),
    Setting("", "web", "seconds", 30),
    Setting("", "lsp", "servers", [{"command": ["any"], "extensions": {}}]),
]


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    top = [" | ".join(heads), " | ".join("---" for _ in heads)]
    return "".join(f"| {line} |\n" for line in top + lines) if lines else ""


def kind(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in schema:
        return kind(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(
            kind(each, definitions) for each in schema["anyOf"] if each.get("type") != "null"
        )
    if "properties" in schema:
        return "{" + ", ".join(f"`{name}`" for name in schema["properties"]) + "}"
    if schema.get("items"):
        return f"list of {kind(schema['items'], definitions)}"
    return str(schema.get("type", "any"))


def fields(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    def row(name: str, field: dict[str, Any]) -> list[str]:
        default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
        required = name in schema.get("required", ())
        what = ": ".join(filter(None, [kind(field, definitions), field.get("description")]))
        return [f"`{name}`", what, "required" if required else default]

    return table(["Key", "Value", "Default"], (row(*item) for item in schema["properties"].items()))


def struct_fields(struct: type) -> str:
    (reference,), definitions = msgspec.json.schema_components([struct])
    return fields(definitions[reference["$ref"].rpartition("/")[2]], definitions)


def command_options(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    shared = {f"--{option.name}" for option in parser.get_default("options") or ()}
    rows, taken, nested = [], [], {}
    for action in parser._actions[1:]:  # the first is --help
        flag = ", ".join(action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            nested = action.choices
        elif flag in shared:
            taken.append(f"`{flag}`")
        elif action.help != argparse.SUPPRESS:
            value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
            rows.append([f"`{f'{flag} {value}'.strip()}`", action.help or ""])
    if not nested:
        yield f"## `{name}`"
        yield table(["Option", "Meaning"], rows)
    if taken:
        yield f"Shared options: {'all' if len(taken) == len(AGENT_OPTIONS) else ', '.join(taken)}."
    for child, child_parser in nested.items():
        yield from command_options(f"{name} {child}", child_parser)


def options_page() -> Iterator[str]:
    yield "## Shared options"
    yield (
        "A flag overrides its variable, which overrides the profile. In a variable, join repeated "
        "values with `:`. `ACP_HARNESS_HEADER` differs: it has one header a line, and flags add "
        "to it."
    )
    rows = [
        [
            f"`{f'--{each.name} {each.metavar}'.strip()}`"
            + " (repeatable)" * (each.form in ("many", "lines")),
            f"`{each.variable}`",
            f"`{each.sets}`" if each.sets else "",
            each.help,
        ]
        for each in AGENT_OPTIONS
    ]
    yield table(["Flag", "Variable", "Row and key", "Meaning"], rows)
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"acp_server.commands.{name}").configure(parser)
        yield from command_options(name, parser)


async def offered_tools(folder: Path) -> list[ToolSchema]:
    skill = folder / "work/.agents/skills/any/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Any.\n---\n")
    home = str(folder / "home")
    root = boot(compose("acp", home, settings=ALL_TOOLS), home)
    session = await open_session(root, SessionSpec(str(folder / "work")))
    await session.aclose()
    await root.aclose()
    return [tool.schema for tool in session.tools.values()]


def tools_page() -> Iterator[str]:
    yield "Each description is the one that the model reads."
    with tempfile.TemporaryDirectory() as folder:
        for tool in asyncio.run(offered_tools(Path(folder))):
            yield from (f"## `{tool.name}`", tool.description, fields(tool.parameters, {}))


def events_page() -> Iterator[str]:
    for module in pkgutil.walk_packages(harness_core.__path__, "harness_core."):
        import_module(module.name)
    import_module("acp_server.offers.steering")  # and with it the wire, which has events too
    kinds = events.Payload.__subclasses__()
    kinds += [child for kind in kinds for child in kind.__subclasses__()]
    payloads = {kind for kind in kinds if hasattr(kind, "TYPE")}
    yield "The keys are those of `data`; one at its default is left out of the log."
    for payload in sorted(payloads, key=lambda payload: payload.TYPE):
        yield f"## `{payload.TYPE}`" + " (ignorable)" * payload.IGNORABLE
        yield from (inspect.cleandoc(payload.__doc__ or ""), struct_fields(payload))


def plugins_page() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        rows = compose("acp", home).values()
    for row in rows:
        config = import_plugin(row).config
        yield f"## `{row.id}`" + " (off by default)" * row.disabled
        yield f"`{row.plugin}`. {inspect.getdoc(import_module(row.plugin))}"
        if config.__struct_fields__:
            yield inspect.cleandoc(config.__doc__ or "")
        yield struct_fields(config)


def main() -> None:
    pages = {
        "options": options_page,
        "tools": tools_page,
        "events": events_page,
        "plugins": plugins_page,
    }
    for name, page in pages.items():
        parts = [f"# {name.capitalize()}", NOTICE, *page()]
        text = "\n\n".join(part.strip() for part in parts if part) + "\n"
        path = Path(__file__).with_name(f"{name}.md")
        if "--check" not in sys.argv:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{path} is stale; run `make reference`")


if __name__ == "__main__":
    main()
