"""What a model is shown of output: that of commands, jobs, checks and other programs' tools.

Most output is short and plain, and is only kept. Otherwise `screen` resolves colours and redraws,
and what is then short enough arrives whole. The rest goes to `long`, where `saved` keeps a copy
and `excerpt` chooses the lines to show. Each part is imported when it is first needed.
"""

import asyncio
import codecs
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from harness_core.agent.seams import MODEL, SANDBOX
from harness_core.agent.session import Session
from sandbox import Completed, Sandbox

if TYPE_CHECKING:
    from harness_core.shaper.long import LongOutput
    from harness_core.shaper.screen import Screen

WHOLE_CHARACTERS = 24 * 1024
_PIECE_CHARACTERS = 1 << 16


class Output:
    """For text that comes in pieces: `add` each, await `shaped` once, and always `close`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        window = session.scope.get(MODEL).context_window  # in tokens, of about 4 characters
        self._whole_limit = min(WHOLE_CHARACTERS, 2 * window)
        self._whole = ""
        self._screen: Screen | None = None
        self._long: LongOutput | None = None

    def add(self, text: str) -> None:
        if not self._screen:
            self._whole += text
            if len(self._whole) <= self._whole_limit and not any(c in text for c in "\r\b\x1b"):
                return
            from harness_core.shaper.screen import Screen

            self._screen, text, self._whole = Screen(), self._whole, ""
        self._keep(self._screen.write(text))

    async def add_in_turn(self, text: str) -> None:
        """Add, then rest for as long as that took, so that a flood leaves time for others."""
        started = time.thread_time()
        self.add(text)
        spent = time.thread_time() - started
        await asyncio.sleep(spent if spent > 0.001 else 0)

    async def shaped(self, *, succeeded: bool = False) -> str:
        """With `succeeded`, the text may be what was asked for, such as a listing."""
        if self._screen:
            self._keep(self._screen.rest())
        return await self._long.shaped(succeeded) if self._long else self._whole

    def close(self) -> None:
        if self._long:
            self._long.saved.close()

    def _keep(self, text: str) -> None:
        if not self._long:
            self._whole += text
            if len(self._whole) <= self._whole_limit:
                return
            from harness_core.shaper.long import LongOutput

            self._long, text = LongOutput(self._session), self._whole
        self._long.add(text)


new_output = Output


async def shape(session: Session, text: str) -> str:
    """`text` as the model should see it."""
    with closing(Output(session)) as output:
        for start in range(0, len(text), _PIECE_CHARACTERS):
            await output.add_in_turn(text[start : start + _PIECE_CHARACTERS])
        return await output.shaped(succeeded=True)


async def run_shaped(
    session: Session,
    argv: Sequence[str],
    *,
    sandbox: Sandbox | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> tuple[Completed, str]:
    """Run a command, by default in the session's sandbox, and shape its stdout and stderr."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with closing(Output(session)) as output:
        done = await (sandbox or session.scope.get(SANDBOX)).run(
            argv,
            env=env,
            timeout=timeout,
            merge=True,
            on_output=lambda chunk: output.add(decoder.decode(chunk)),
        )
        output.add(decoder.decode(b"", final=True))
        return done, await output.shaped(succeeded=done.exit_code == 0)
