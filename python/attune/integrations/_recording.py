"""ATTUNE_RECORD inside an engine: a bounded sample of the real steps, as a workload file."""

import fcntl
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attune import _native
from attune.integrations._startup import Example

STEPS_OF_A_KIND = 16
# The columns of runtime/recording.cpp come first, so that other programs' plans can share the file.
_PLAN_COLUMNS = b"batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,upper_bounds,problem"
_COLUMNS = _PLAN_COLUMNS + b",weight,length_mix"
_MOST_SEQUENCES = 4096  # In a workload's length_mix.

# Each sequence's queries, and its keys.
Lengths = tuple[Sequence[int], Sequence[int]]


def _length_mix(queries: Sequence[int], keys: Sequence[int]) -> str:
    pairs = [pair for pair in zip(queries, keys, strict=True) if min(pair) > 0]
    runs = Counter(pairs[:: len(pairs) // (_MOST_SEQUENCES + 1) + 1])
    return "+".join(f"{count_q}x{count_k}*{repeats}" for (count_q, count_k), repeats in sorted(runs.items()))


def _widened(line: bytes) -> bytes:
    """Of a file that has only plans so far."""
    return line.replace(_PLAN_COLUMNS, _COLUMNS) if _PLAN_COLUMNS in line else line + b",,"


def _replace_rows(path: Path, old: Iterable[bytes], new: Iterable[bytes]) -> None:
    """Other processes' rows stay. They take the same lock, which is why the file is rewritten in place."""
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is no ordinary file, which a sample of steps needs")
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        text = file.read() or _COLUMNS
        if _PLAN_COLUMNS not in text:
            raise OSError(f"{path} is not a recording, and was left as it is")
        lines = text.splitlines() if _COLUMNS in text else [_widened(line) for line in text.splitlines()]
        for row in old:
            if row in lines:
                lines.remove(row)
        file.seek(0)
        file.write(b"\n".join([*lines, *new, b""]))
        file.truncate()


@dataclass
class _Sample:
    """A reservoir: each step so far is as likely to be in it as any other."""

    seen: int = 0
    mixes: list[str] = field(default_factory=list)


class StepRecorder:
    """Steps with prompts are rarer and slower than those without, so each kind has a sample of its own."""

    def __init__(self, path: Path, examples: Iterable[Example]) -> None:
        self._path: Path | None = path
        self._layers = dict.fromkeys(self._cells_of(example) for example in examples)
        self._samples = {False: _Sample(), True: _Sample()}
        self._rows: list[bytes] = []
        self._random = random.Random(0)

    @staticmethod
    def _cells_of(example: Example) -> str:
        _, heads_q, heads_kv, _ = _native.sizes(*example)
        problem = _native.problem_name(example.description())
        return f',{heads_q},{heads_kv},,,{example.q.shape[-1]},1,"{problem}"'

    def add(self, read_lengths: Callable[[], Lengths], has_prompts: bool = False) -> None:
        """For each real step. Of n steps, only about 16 ln(n) have their lengths read and written."""
        sample = self._samples[has_prompts]
        sample.seen += 1
        is_full = len(sample.mixes) == STEPS_OF_A_KIND
        place = self._random.randrange(sample.seen) if is_full else len(sample.mixes)
        if place < STEPS_OF_A_KIND and self._path is not None and (mix := _length_mix(*read_lengths())):
            sample.mixes[place : place + 1] = [mix]
            self._write(self._path)

    def _write(self, path: Path) -> None:
        rows = [
            f"{layer},{round(sample.seen / len(sample.mixes))},{mix}".encode()
            for layer in self._layers
            for sample in self._samples.values()
            for mix in sample.mixes
        ]
        try:
            _replace_rows(path, self._rows, rows)
            self._rows = rows
        except OSError as error:
            print(f"attune: ATTUNE_RECORD: {error}. No more steps are recorded.", file=sys.stderr)
            self._path = None


def step_recorder(examples: Iterable[Example]) -> StepRecorder | None:
    """None without ATTUNE_RECORD. Every rank calls it before its first plan, and one adds the steps."""
    path = os.environ.get("ATTUNE_RECORD")
    if not path:
        return None
    _native.stop_recording_plans()
    return StepRecorder(Path(path).absolute(), examples)
