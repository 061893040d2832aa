"""Mutated modules give a result or a clear error, from the readers and from every rule."""

import os
import random
import re

import pytest

from hlolint.dump import DumpFile
from hlolint.engine.linting import run_lint
from hlolint.engine.settings import Settings
from hlolint.hlo.text import grammar
from hlolint.report import json_report, terminal
from tests.support import SAMPLES

ROUNDS = int(os.environ.get("HLOLINT_FUZZ_ROUNDS", "300"))
TOKENS = [*'{}()[],="\\#%\n\0-', "/*", "//", "ROOT ", "ENTRY ", "<=", "99999999999999999999", "0", "-1", "f32[]", "()"]


def small_files(pattern):
    return [file for file in sorted(SAMPLES.glob(f"*/xla_dump/{pattern}")) if file.stat().st_size < 15_000]


def mutate_text(data, rng):
    text = data.decode()
    for _ in range(rng.randint(1, 3)):
        kind = rng.randrange(6)
        # Swapping a word for another of its kind keeps the syntax, and so reaches the rules.
        pattern = [
            r"(?<![\w.])\d+(?![\w.])",
            r"(?<= )[a-z\-]+(?=\()",
            r"(?<=\()[^()]*(?=\))",
            r"\b[a-z]\w+\[[\d,]*\](\{[\d,]*\})?",
            r", \w+=\S+(?=,)",
            r"\S",
        ][kind]
        spots = list(re.finditer(pattern, text))
        if spots:
            spot = rng.choice(spots)
            swap = rng.choice(TOKENS) if kind == 5 or rng.random() < 0.15 else rng.choice(spots)[0]
            text = text[: spot.start()] + swap + text[spot.end() :]
    return text.encode()[: None if rng.random() < 0.9 else rng.randrange(len(text))]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        position = rng.randrange(len(data))
        data[position] = rng.choice([0, 1, 0x7F, 0xFF, data[position] ^ 1, (data[position] + 1) % 256])
    return bytes(data[: None if rng.random() < 0.9 else rng.randrange(len(data))])


@pytest.mark.parametrize(
    ("pattern", "mutate", "quick_from"),
    [
        ("*_optimizations.txt", mutate_text, 0),
        ("*_optimizations.txt", mutate_text, 1 << 30),
        ("*.hlo.pb", mutate_bytes, 0),
    ],
    ids=["quick scan", "full grammar", "proto"],
)
def test_mutants_never_crash(pattern, mutate, quick_from, monkeypatch):
    monkeypatch.setattr(grammar, "QUICK_SCAN_FROM", quick_from)
    files, crashes, read = small_files(pattern), {}, 0
    for seed in range(ROUNDS):
        rng = random.Random(seed + quick_from)
        file = rng.choice(files)
        stem = ".".join(file.name.split(".")[:2])
        others = [other for other in file.parent.glob(f"{stem}.{pattern}") if other != file]
        inputs = [
            DumpFile.of(file.name, mutate(file.read_bytes(), rng)),
            *(DumpFile.of(o.name, o.read_bytes()) for o in others),
        ]
        result = run_lint(inputs, Settings())
        terminal.render(result)
        json_report.render(result)
        read += not result.errors
        assert result.modules or result.errors
        crashes |= {error.message: seed for error in result.errors if " failed" in error.message}
    assert crashes == {}
    assert ROUNDS / 10 < read < ROUNDS
