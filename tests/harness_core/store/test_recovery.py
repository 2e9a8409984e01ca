"""Cut, damaged and hostile log files."""

import itertools
import json
import random
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from harness_core.errors import HarnessError
from harness_core.log.events import Event, Header, UserMessage
from harness_core.log.messages import Message
from harness_core.store.catalog import open_log
from harness_core.store.frames import unpack
from harness_core.store.jsonl import frame
from harness_core.store.stored import Unreadable

HEADER = Header(1, "abc", "/project", 1_000)


def said(seq, text):
    return Event(seq, "user/message", 1_000 + seq, UserMessage(Message("user", text)), "append")


EVENTS = [said(seq, f"{seq} " + "the quick brown fox " * (seq % 3 * 9)) for seq in range(7)]
BATCHES = [[HEADER], EVENTS[:1], EVENTS[1:4], EVENTS[4:5], EVENTS[5:]]
WHOLE = b"".join(map(frame, BATCHES))
ENDS = list(itertools.accumulate(len(frame(batch)) for batch in BATCHES))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl.zstd"


def log_of(path, data):
    path.write_bytes(data)
    return open_log(str(path), "")


def test_a_cut_at_any_byte_keeps_every_whole_batch_and_is_repaired(harness, path):
    salvaged = 0
    for cut in range(ENDS[0], len(WHOLE) + 1):
        log = log_of(path, WHOLE[:cut])
        whole = sum(len(b) for b, end in zip(BATCHES, ENDS, strict=True) if end <= cut) - 1
        kept = log.read().events
        assert path.read_bytes() == WHOLE[:cut]
        assert len(kept) >= whole and kept == EVENTS[: len(kept)]
        salvaged += len(kept) > whole

        with closing(log.resume().writer) as writer:
            writer.append([said(len(kept), "next")])
        assert [event["seq"] for event in harness.read_log(path)] == list(range(len(kept) + 1))
        assert (log.read().events[:-1], log.read().torn_bytes) == (kept, 0)
    assert salvaged


def test_a_cut_in_the_header_is_refused(path):
    for cut in range(ENDS[0]):
        with pytest.raises(HarnessError, match="does not begin with a session's header"):
            log_of(path, WHOLE[:cut]).read()


def test_a_large_torn_batch_gives_up_its_whole_events(path):
    events = [said(seq, random.Random(seq).randbytes(5_000).hex()) for seq in range(100)]
    data = frame([HEADER]) + frame(events)
    kept = log_of(path, data[: len(data) // 2]).read().events
    assert 30 < len(kept) <= 50 and kept == events[: len(kept)]


def test_zeros_that_a_power_cut_left_are_a_torn_tail(path):
    contents = log_of(path, WHOLE + bytes(5_000)).read()
    assert (contents.events, contents.torn_bytes) == (EVENTS, 5_000)


def test_a_changed_byte_is_refused_with_its_position_and_never_passes_for_a_torn_tail():
    intact, harmless = unpack(WHOLE, 0), 0
    for place, start in ((p, max(e for e in [0, *ENDS] if e <= p)) for p in range(len(WHOLE))):
        end = min(end for end in ENDS if end > place)
        framing = place - start < 11 or end - place <= 8
        for mask in range(1, 256) if framing else (1, 0x10, 0x80, 0xFF):
            data = WHOLE[:place] + bytes([WHOLE[place] ^ mask]) + WHOLE[place + 1 :]
            try:
                fetched = unpack(data, 0)
            except Unreadable as error:
                assert f"frame at byte {start} is damaged" in str(error), (place, mask)
            else:  # zstd has a few spare bits
                assert fetched == intact, (place, mask)
                harmless += 1
    assert harmless < 50


def test_resuming_a_damaged_log_leaves_it_alone(harness, path):
    data = WHOLE[: ENDS[1] + 20] + b"\xff" + WHOLE[ENDS[1] + 21 :]
    path.write_bytes(data)
    done = harness.cli("run", "--resume", path, "Go on.")
    assert done.returncode != 0
    assert f"frame at byte {ENDS[1]} is damaged" in done.stderr
    assert path.read_bytes() == data


def test_a_follower_survives_a_batch_that_was_taken_back(path):
    log = log_of(path, WHOLE[: ENDS[1]])
    with closing(log.resume().writer):
        path.write_bytes(WHOLE[: ENDS[2]])
        following = log.follow()
        assert next(following) == EVENTS[:4]
        noise = said(len(EVENTS), random.Random(0).randbytes(5_000).hex())
        anew = WHOLE[: ENDS[1]] + frame([*EVENTS[1:], noise])
        path.write_bytes(anew[:-100])
        assert next(following) == []
        path.write_bytes(anew)
        assert next(following) == [*EVENTS[4:], noise]


def test_fuzzed_logs_open_or_are_refused_within_a_cap_on_memory_and_time(path):
    command = [sys.executable, __file__, str(path)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    opened, refused = json.loads(done.stdout)
    assert opened > 300 and refused > 300


def mangled_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 3, 40, 10_000])
        source = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, size])] = chance.choice(
            [b"", bytes(size), chance.randbytes(size), data[source : source + size]]
        )
    return bytes(data)


def mangled_records(chance, records):
    """Valid frames around wrong contents."""
    records = json.loads(json.dumps(records))
    parent = chance.choice(records)
    while isinstance(child := parent[key := chance.choice(list(parent))], dict) and child:
        if chance.random() < 0.3:
            break
        parent = child
    replace = {"op": "replace", "start": chance.randrange(30), "end": chance.randrange(30)}
    parent[key] = chance.choice([None, -1, 3, 2**70, "", "\ud800", "append", [], {}, replace, "D"])
    text = "".join(f"{json.dumps(record)}\n" for record in records)
    return checksummed(text.replace('"D"', '{"a":' * 50_000 + "1" + "}" * 50_000).encode())


def checksummed(content):
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def bombs():
    start = b"\x28\xb5\x2f\xfd\x84\x38"  # a checksum, a size of four bytes, a 128 KiB window
    run = b"\x02\x00\x10\n"  # a block of 131,072 newlines
    end = b"\x01\0\0abcd"
    for size, blocks in [(2**32 - 1, 40_000), (2**30, 1), (1_000_000, 40_000)]:
        for ending in (end, b""):
            yield WHOLE + start + size.to_bytes(4, "little") + run * blocks + ending
    yield WHOLE + checksummed(b"\n" * 2**26) * 40
    yield WHOLE + checksummed(b"\n" * 2**26)
    yield WHOLE + start + bytes(20_000_000)


def fuzz(path):
    from harness_core.views.trajectory import page
    from harness_core.views.transcript import transcript

    resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    sample = (Path(__file__).with_name("version-1.jsonl.zstd")).read_bytes()
    lines = zstandard.ZstdDecompressor().stream_reader(sample, read_across_frames=True).read()
    records = [json.loads(line) for line in lines.splitlines()]
    chance, opened, refused = random.Random(6), 0, 0
    for data in itertools.chain(
        bombs(),
        (mangled_bytes(chance, chance.choice([WHOLE, sample])) for _ in range(3_000)),
        (mangled_records(chance, records) for _ in range(1_500)),
    ):
        log = log_of(path, data)
        try:
            contents = log.read()
        except HarnessError:
            assert path.read_bytes() == data
            refused += 1
            continue
        assert "".join(transcript(contents.header, contents.events)).encode()
        assert page(str(path.parent / "no-home"), log).encode()
        with closing(log.resume().writer) as writer:
            writer.append([said(len(contents.events), "next")])
        assert log.read().events[:-1] == contents.events
        opened += 1
    print([opened, refused])


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]))
