"""The Hypothesis state machine that chooses the parent's steps.

What it draws never depends on what the agent did, so timing cannot upset a seeded run.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from conformance.suite import inputs, offers
from conformance.suite.parent import Parent, Step
from conformance.suite.script import BEATS, DEEDS, Beat
from conformance.suite.subjects import Subject

HOSTILE = [
    "\u2028",
    "\u2029\x85",
    "\r\n",
    "\x1b[2J",
    '"\\',
    "😀",
    "\u202e",
    "\ufeff",
    "data: x\n\n",
]
HOSTILE_STRICT = ["\0", "\ud800 ", " \udfff"]
MAX_REPEATS = 6  # of one step in a run: Hypothesis's simplest runs do nothing but repeat


def machine_for(subject: Subject, done: Callable[[Parent], None]) -> type[RuleBasedStateMachine]:
    """A machine whose every run starts `subject` afresh, and ends by calling `done`."""

    def one_of(anywhere: list[Any], strict_only: list[Any]) -> st.SearchStrategy[Any]:
        return st.sampled_from(anywhere + strict_only if subject.strict else anywhere)

    def names(table: Mapping[str, Beat | inputs.Probe]) -> st.SearchStrategy[str]:
        return st.sampled_from([name for name in table if table[name].portable or subject.strict])

    slots, splits = st.integers(0, 2), st.integers(0, 200)
    pieces = one_of(HOSTILE, HOSTILE_STRICT) | st.characters(codec="utf-8")
    texts = st.lists(pieces, max_size=4).map("".join)
    # Half of all scripts leave the turn open, for the other steps to act on.
    endings = st.sampled_from([[], [], [], ["ask"], ["stall"], ["hang"]])
    scripts = st.builds(list.__add__, st.lists(names(BEATS), max_size=3), endings)
    deeds = st.lists(st.sampled_from([*DEEDS]), max_size=5)
    garbage = one_of(inputs.MALFORMED, inputs.MALFORMED_STRICT) | st.text(
        st.characters(codec="latin-1"), max_size=20
    )

    def step(action: str, **arguments: st.SearchStrategy[Any]) -> st.SearchStrategy[Step]:
        return st.builds(Step, st.just(action), st.fixed_dictionaries(arguments))

    cancels = one_of(["session/cancel"], ["$/cancel_request"])
    answers = st.lists(st.sampled_from([*inputs.ANSWERS]), min_size=1, max_size=2)
    id_styles = one_of(["number", "text"], ["huge"])
    noise = st.one_of(
        step("request", name=names(inputs.REQUESTS), id_style=id_styles, split=splits),
        step("notify", name=st.sampled_from([*inputs.NOTICES]), split=splits),
        step("garble", latin1=garbage, split=splits),
        step("stop_reading"),
    )
    attention = st.one_of(
        *(step(action, slot=slots) for action in ("advance", "settle", "close")),
        step("cancel", slot=slots, how=cancels),
        step("answer", slot=slots, answers=answers),
    )
    options = st.lists(st.sampled_from(inputs.OPTIONS), max_size=3 * subject.strict, unique=True)
    offered = [f"--offer={name}" for name in (*offers.NAMES, "all")]
    # Half of all runs have the narrow wire.
    widenings = st.just(list[str]()) | st.lists(
        st.sampled_from(offered), max_size=4 * subject.strict
    )
    options = st.builds(list.__add__, options, widenings)
    beyond_a_prompt = st.one_of(
        step("steer", slot=slots),
        step("reopen", slot=slots, how=st.sampled_from(["resume", "fork", "load"])),
        step("choose", slot=slots, option=st.sampled_from(["model", "reasoning_effort"])),
    )

    # Hypothesis leaves some rules out of each run, so each is broad enough to be of use alone.
    class Machine(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.parent = Parent(subject)

        def take(self, action: str, **arguments: Any) -> None:
            step = Step(action, arguments)
            if self.parent.steps.count(step) < MAX_REPEATS:
                self.parent.take(step)

        @initialize(options=options, ending=one_of(["eof"], inputs.ENDINGS[1:]))
        def start(self, options: list[str], ending: str) -> None:
            self.take("start", options=options, ending=ending)

        @rule(steps=st.lists(noise | attention, min_size=1, max_size=4))
        def act(self, steps: list[Step]) -> None:
            for action, arguments in steps:
                self.take(action, **arguments)

        @rule(slot=slots, script=scripts, text=texts, when=one_of(["idle"], ["now", "with cancel"]))
        def prompt(self, **arguments: Any) -> None:
            self.take("prompt", **arguments)

        @rule(slot=slots, script=scripts, meta=one_of([None], [*inputs.METAS]), then=noise)
        def prompt_and_disturb(self, then: Step, **arguments: Any) -> None:
            self.take("prompt", text="", **arguments)
            self.take(then.action, **then.arguments)

        @precondition(lambda self: subject.strict)
        @rule(slot=slots, script=deeds, meta=st.sampled_from([*inputs.CONDITIONS]))
        def prompt_with_conditions(self, slot: int, script: list[str], meta: str) -> None:
            self.take("prompt", slot=slot, script=script, text="", meta=meta)
            self.take("settle", slot=slot)

        @precondition(lambda self: subject.strict)
        @rule(script=scripts, then=beyond_a_prompt)
        def prompt_and_more(self, script: list[str], then: Step) -> None:
            self.take("prompt", slot=then.arguments["slot"], script=script, text="")
            self.take(then.action, **then.arguments)

        @rule(slot=slots, script=scripts, how=cancels, late=st.booleans())
        def prompt_and_cancel(self, slot: int, script: list[str], how: str, late: bool) -> None:
            self.take("prompt", slot=slot, script=script, text="")
            self.take("advance", slot=slot)
            self.take("cancel", slot=slot, how=how)
            if late:
                self.take("answer", slot=slot, answers=["allow"])

        @rule(slot=slots, given=st.lists(answers, min_size=1, max_size=2))
        def prompt_and_answer(self, slot: int, given: list[list[str]]) -> None:
            self.take("prompt", slot=slot, script=["ask"] * len(given), text="")
            for each in given:
                self.take("answer", slot=slot, answers=each)

        def teardown(self) -> None:
            self.parent.finish()
            done(self.parent)

    return Machine
