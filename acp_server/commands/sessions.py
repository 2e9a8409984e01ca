"""`acp-harness sessions`: the stored logs. It loads no plugin and needs no provider."""

import argparse
import gc
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

import msgspec

from acp_server import options
from harness_core.errors import HarnessError
from harness_core.log.events import Event
from harness_core.store import catalog
from harness_core.store.files import DRAFT_SUFFIX, KEPT_ROOT
from harness_core.store.stored import POLL_SECONDS, Contents, StoredLog
from harness_core.text import UNSAFE, one_line, well_formed
from harness_core.views import index
from harness_core.views.summary import Summary
from harness_core.views.transcript import clock, dollars, transcript

_SESSION = "an id, a unique prefix of one, or a log's path"
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}

Action = Callable[[argparse.Namespace, str], int]


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, run: Action, summary: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(run=run)
        options.add_options(one, [options.HOME])
        # Accepted so that one set of options serves every command: both stores are always read.
        one.add_argument("--store", choices=("jsonl", "sqlite"), help=argparse.SUPPRESS)
        one.add_argument("--json", action="store_true", help="print one JSON object a line")
        return one

    listing = action("list", _list, "list the sessions, the most recent first")
    show = action("show", _show, "print a session's transcript, or with --json its events")
    show.add_argument("session", help=_SESSION)
    show.add_argument("--follow", "-f", action="store_true", help="go on until it is closed")
    search = action("search", _search, "find the sessions that hold all of these words")
    search.add_argument("words", nargs="+", metavar="WORD")
    for each, limit in ((listing, 0), (search, 20)):
        each.add_argument("--cwd", metavar="DIR", help="only the sessions of this folder")
        told = f"at most so many; 0 is all (default: {limit})"
        each.add_argument("--limit", type=_count, default=limit, metavar="N", help=told)
        each.add_argument("--reindex", action="store_true", help="build the index again first")
    view = action("view", _view, "write a session's trajectory as one HTML page")
    view.add_argument("session", help=_SESSION)
    view.add_argument("--output", "-o", metavar="FILE", help="the page (default: stdout)")
    console = action("console", _console, "serve a live, read-only view of all sessions")
    told = "on 127.0.0.1 (default: any that is free)"
    console.add_argument("--port", type=_count, default=0, metavar="N", help=told)
    verify = action("verify", _verify, "check logs for damage; exit 1 if one cannot be opened")
    verify.add_argument("sessions", nargs="*", metavar="session", help=f"{_SESSION} (default: all)")
    prune = action("prune", _prune, "delete old sessions, but never one that is open")
    told = "unchanged for so long, such as 90m, 12h, 30d or 8w"
    prune.add_argument("--older-than", type=_seconds, required=True, metavar="AGE", help=told)
    prune.add_argument("--dry-run", action="store_true", help="only say which")


def main(arguments: argparse.Namespace) -> int:
    gc.disable()  # events hold no cycles, and a large log would be scanned again and again
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    run: Action = arguments.run
    return run(arguments, options.home_of(arguments))


def _list(arguments: argparse.Namespace, home: str) -> int:
    if arguments.reindex:
        index.discard(home, "list")
    cwd_is = _cwd_test(arguments.cwd)
    found = [summary for summary in index.list_sessions(home) if cwd_is(summary.cwd)]
    _print_summaries(found[: arguments.limit or None], arguments.json)
    return 0


def _search(arguments: argparse.Namespace, home: str) -> int:
    if not (words := well_formed(" ".join(arguments.words)).split()):
        raise HarnessError("invalid", "there is nothing to search for; give at least one word")
    if arguments.reindex:
        index.discard(home, "search")
    found = index.search(home, words, _cwd_test(arguments.cwd), arguments.limit)
    _print_summaries(found, arguments.json)
    return 0


def _show(arguments: argparse.Namespace, home: str) -> int:
    log = catalog.find_log(home, arguments.session)
    contents = log.read()
    events = _followed(log, contents) if arguments.follow else contents.events
    if arguments.json:
        _print_json(events)
    else:
        _print(transcript(contents.header, events))
    return 0


def _view(arguments: argparse.Namespace, home: str) -> int:
    from harness_core.views.trajectory import page

    log = catalog.find_log(home, arguments.session)
    html = page(home, log).encode()
    if arguments.output in (None, "-"):
        sys.stdout.buffer.write(html)
        return 0
    if os.path.exists(arguments.output) and os.path.samefile(arguments.output, log.location):
        raise HarnessError("invalid", f"{arguments.output} is the log itself; choose another file")
    try:  # as private as the log
        with open(arguments.output, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(html)
    except OSError as error:
        problem = f"cannot write {arguments.output}: {error.strerror}"
        raise HarnessError("invalid", f"{problem}; choose another file") from None
    if arguments.json:
        _print_json([{"page": os.path.abspath(arguments.output)}])
    return 0


def _console(arguments: argparse.Namespace, home: str) -> int:
    try:
        from acp_server.console import serve
    except ModuleNotFoundError as error:
        problem = f"the console needs the package {error.name}"
        raise HarnessError(
            "config", f"{problem}; install acp-harness with the [console] extra"
        ) from None

    def announce(address: str) -> None:
        _report({"url": address}, address, arguments.json)
        sys.stdout.flush()

    gc.enable()  # this may go on for days
    serve(home, arguments.port, announce)
    return 0


def _verify(arguments: argparse.Namespace, home: str) -> int:
    named = [catalog.find_log(home, name) for name in arguments.sessions]
    status = 0
    for log in named or [catalog.open_log(*found[:2]) for found in sorted(catalog.survey(home))]:
        report: dict[str, object] = {"log": log.location}
        try:
            contents = log.read()
        except HarnessError as error:
            if not named and log.is_gone():
                continue
            report, line, status = report | {"ok": False, "problem": str(error)}, str(error), 1
        else:
            name, count, torn = contents.header.id, len(contents.events), contents.torn_bytes
            report |= {"ok": True, "id": name, "events": count, "tornBytes": torn}
            note = f", then a torn tail of {torn} bytes, which --resume repairs" if torn else ""
            line = f"{name}: ok, {count} events{note}"
        _report(report, line, arguments.json)
    return status


def _prune(arguments: argparse.Namespace, home: str) -> int:
    before, status = time.time_ns() - int(arguments.older_than * 10**9), 0
    kept = {folder.name: folder for folder in Path(home, KEPT_ROOT).glob("*")}
    for location, name, _, changed in chain(catalog.drafts(home), catalog.survey(home)):
        log = catalog.open_log(location, name)
        try:
            if changed >= before or log.is_live() or not (arguments.dry_run or log.delete(before)):
                continue
        except HarnessError as error:
            if error.kind == "busy" or log.is_gone():  # just resumed, or another prune was first
                continue
            print(f"acp-harness: {one_line(str(error))}", file=sys.stderr)
            status = 1
        else:
            if not (arguments.dry_run or location.endswith(DRAFT_SUFFIX)) and name in kept:
                shutil.rmtree(kept[name], ignore_errors=True)
            line = f"{'would delete' if arguments.dry_run else 'deleted'} {name}"
            _report({"id": name, "log": location}, line, arguments.json)
    index.forget_deleted(home)
    return status


def _followed(log: StoredLog, so_far: Contents) -> Iterator[Event]:
    gc.enable()  # this may go on for days
    yield from so_far.events[: so_far.cursor.next_seq]  # a batch may be half written
    for news in log.follow(so_far.cursor):
        yield from news
        sys.stdout.flush()
        time.sleep(POLL_SECONDS)


def _cwd_test(wanted: str | None) -> Callable[[str], bool]:
    if wanted is None:
        return lambda cwd: True
    real = os.path.realpath(options.absolute(wanted))
    return cache(lambda cwd: os.path.isabs(cwd) and os.path.realpath(cwd) == real)


def _print_summaries(summaries: list[Summary], as_json: bool) -> None:
    if as_json:
        _print_json(summaries)
    elif summaries:
        _print(_table(summaries))
    else:
        print("No session was found.", file=sys.stderr)


def _table(summaries: list[Summary]) -> Iterator[str]:
    status = max(len("STATUS"), *(len(each.status) for each in summaries))
    cwd = min(40, max(len("CWD"), *(len(each.cwd) for each in summaries)))
    row = f"{{:36}}  {{:16.16}}  {{:{status}}}  {{:>9}}  {{:>8}}  {{:{cwd}}}  {{}}".format
    yield row("ID", "UPDATED", "STATUS", "TOKENS", "COST", "CWD", "TITLE")
    for each in summaries:
        tokens = "-" if each.tokens is None else f"{each.tokens:,}"
        cost = "-" if each.cost_usd is None else dollars(each.cost_usd)
        title = f"({each.lineage.kind}) {each.title}" if each.lineage else each.title
        name, folder, title = map(one_line, (each.id, each.cwd, title))
        yield row(name, clock(each.updated_at), each.status, tokens, cost, folder, title)
        if each.match:
            yield f"    {one_line(each.match)}"


def _report(record: object, line: str, as_json: bool) -> None:
    if as_json:
        _print_json([record])
    else:
        print(one_line(line))


def _print_json(records: Iterable[object]) -> None:
    for record in records:
        line = msgspec.json.encode(record)
        if not line.isascii():
            line = re.sub(UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()
        sys.stdout.buffer.write(line + b"\n")


def _print(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _seconds(text: str) -> float:
    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number and a unit (s, m, h, d or w)")
    return float(age[1]) * _SECONDS[age[2]]
