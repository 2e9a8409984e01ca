"""Reading profiles and patches into one list of rows. They are plain data throughout."""

import os
import tomllib
from collections.abc import Sequence
from typing import Any

import msgspec

from harness_core.errors import HarnessError, suggest
from harness_core.validation import Strict, validate

SHIPPED = os.path.dirname(__file__)
USER_PATCH = "patch.toml"


class RowPatch(Strict, frozen=True):
    id: str
    plugin: str | None = None
    config: dict[str, Any] | None = None
    disabled: bool | None = None


class Document(Strict, frozen=True):
    """A profile, a bundle or a patch: its bundles apply first, then its own rows."""

    bundles: tuple[str, ...] = ()
    rows: tuple[RowPatch, ...] = ()


class Setting(msgspec.Struct, frozen=True):
    """One key of one row, from a flag or a variable. It also enables the row."""

    origin: str
    row: str
    key: str
    value: object


class Row(msgspec.Struct):
    id: str
    plugin: str  # "package.module", whose PLUGIN is used, or "package.module:NAME"
    config: dict[str, Any]
    disabled: bool
    origin: str  # the file that set the row last
    settings: list[Setting] = []  # they beat `config`


def compose(
    profile: str, home: str, patches: Sequence[str] = (), settings: Sequence[Setting] = ()
) -> dict[str, Row]:
    """The profile (a shipped one's name, or a file), the user's patch, each patch, the flags."""
    rows: dict[str, Row] = {}
    user_patch = os.path.join(home, USER_PATCH)
    _stack(rows, profile if profile.endswith(".toml") else _shipped("profile", SHIPPED, profile))
    for path in [user_patch, *patches] if os.path.lexists(user_patch) else patches:
        _stack(rows, path)
    for setting in settings:
        if setting.row not in rows:
            problem = f"{setting.origin} sets the row {setting.row!r}, which this profile lacks"
            raise HarnessError("config", f"{problem}; choose another profile, or add the row")
        rows[setting.row].settings.append(setting)
        rows[setting.row].disabled = False
    return rows


def _stack(rows: dict[str, Row], path: str, *, is_bundle: bool = False) -> None:
    """A bundle only adds rows: listing one again undoes nothing that came after it."""
    document = _read(path)
    for bundle in document.bundles:
        _stack(
            rows,
            _shipped(f"{path}: bundle", os.path.join(SHIPPED, "bundles"), bundle),
            is_bundle=True,
        )
    for patch in document.rows:
        row = rows.get(patch.id)
        if row and is_bundle:
            continue
        if row is None and patch.plugin is None:
            fix = f"{suggest(patch.id, rows)} (a new row needs `plugin`)"
            raise HarnessError("config", f"{path}: there is no row {patch.id!r}; {fix}")
        row = rows.setdefault(patch.id, Row(patch.id, "", {}, False, path))
        row.origin = path
        if patch.plugin not in (None, row.plugin):
            row.plugin, row.config = patch.plugin or "", {}
        if patch.config is not None:
            row.config = patch.config
        if patch.disabled is not None or patch.config is not None:
            row.disabled = bool(patch.disabled)


def _read(path: str) -> Document:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return validate(tomllib.loads(file.read().decode("utf-8-sig")), Document)
    except OSError as error:
        raise HarnessError("config", f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise HarnessError("config", f"{path}: {error}") from None


def _shipped(what: str, folder: str, name: str) -> str:
    names = [file.removesuffix(".toml") for file in os.listdir(folder) if file.endswith(".toml")]
    if name not in names:
        raise HarnessError("config", f"{what} {name!r} is unknown; {suggest(name, names)}")
    return os.path.join(folder, f"{name}.toml")
