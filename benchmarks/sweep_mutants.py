"""Plants faults in the partitioned stages of healthy dumps, and holds the proof against the interpreter.

    python benchmarks/sweep_mutants.py DUMP... --mutants 50 --seed 1

The dumps need the stages around the partitioner. Where the interpreter can run a mutant, it says whether that is wrong.
Any other mutant counts as wrong unless it is proved, so the share that is found is a lower bound.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.mutations import CHANGES, mutants, write_dump
from hlolint.analysis.equivalence import VERIFY_LIMITS, Limits
from hlolint.analysis.equivalence.checking import run_in_full
from hlolint.analysis.equivalence.full_size import FullSizeCheck
from hlolint.dump import Program
from hlolint.workflows.programs import map_programs

LINT = Limits(10**9, 512 << 20)
SEEDS = 8  # the interpreter's inputs can miss a fault, so it tries again before it contradicts a report
TRUTHS = {"agrees": "right", "differs": "wrong", "not-checked": "unknown"}


class Judgement(NamedTuple):
    truth: str
    """By the interpreter: `right`, `wrong` or `unknown`."""
    outcome: str
    """Without it: `proved`, or the status."""
    by_ops: str
    """The same, if outputs are not sampled, as in a deep program."""
    reason: str

    @property
    def is_unsound(self) -> bool:
        return (self.truth, self.outcome) == ("wrong", "proved") or (self.truth == "right" and "differs" in self[1:3])


def truth_of(program: Program, seed: int) -> str:
    return TRUTHS[run_in_full(program, LINT._replace(work=3 * LINT.work, seed=seed), None).status]


def judge(program: Program, limits: Limits = LINT) -> Judgement:
    truth = truth_of(program, 0)
    check = FullSizeCheck(program, limits, None)
    verdict = check.verdict(may_sample=True)
    by_ops = verdict if truth == "unknown" else check.verdict(may_sample=False)
    is_accused = "differs" in (verdict.status, by_ops.status)
    if truth == "right" and is_accused and any(truth_of(program, seed) == "wrong" for seed in range(1, SEEDS)):
        truth = "wrong"
    outcomes = ("proved" if own.proved_between else own.status for own in (verdict, by_ops))
    is_hidden = verdict.witness is not None and verdict.witness.is_hidden
    return Judgement(truth, *outcomes, "only a warning" if is_hidden else verdict.reason)


def judged_mutants(
    program: Program, count: int, seed: int, folder: Path, kinds: list[str] | None = None, limits: Limits = LINT
) -> Iterator[tuple[str, Judgement]]:
    for mutant in islice(mutants(program.partitioned, Random(f"{seed} {program.name}"), kinds), count):
        judgements, problems = map_programs(partial(judge, limits=limits), [str(write_dump(program, mutant, folder))])
        if problems:
            raise RuntimeError(f"{mutant.kind} at {mutant.instruction}: {problems[0].message}")
        yield f"{mutant.kind} at {mutant.instruction}", judgements[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps", nargs="+")
    parser.add_argument("--mutants", type=int, default=50, help="the most for each program")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=CHANGES, help="only these kinds of fault")
    parser.add_argument("--thorough", action="store_true", help="with the limits of `verify`, and not those of a lint")
    options = parser.parse_args()
    limits = VERIFY_LIMITS if options.thorough else LINT
    table: Counter[Judgement] = Counter()

    def sweep(program: Program) -> None:
        if program.partitioned is None:  # XLA aborted
            return
        with tempfile.TemporaryDirectory() as folder:
            judged = judged_mutants(program, options.mutants, options.seed, Path(folder), options.kind, limits)
            for name, judgement in judged:
                table[judgement._replace(reason="")] += 1
                if judgement.is_unsound or (
                    judgement.truth != "right" and judgement.outcome not in ("differs", "proved")
                ):
                    mark = "UNSOUND " if judgement.is_unsound else ""
                    print(f"{mark}{program.folder} {program.name}, {name}: {', '.join(judgement)}", flush=True)

    for dump in options.dumps:
        for problem in map_programs(sweep, [dump])[1]:
            sys.exit(f"{problem.file}: {problem.message}")
    for judgement, count in sorted(table.items()):
        print(f"{count:5} {judgement.truth}: {judgement.outcome} (from single ops alone: {judgement.by_ops})")
    suspect = [own for own in table.elements() if own.truth != "right" and own.outcome != "proved"]
    found, unsound = sum(own.outcome == "differs" for own in suspect), sum(own.is_unsound for own in table.elements())
    print(f"{table.total()} mutants: found {found} of the {len(suspect)} that may be wrong; {unsound} unsound verdicts")
    return int(unsound > 0 or found < 0.9 * len(suspect))


if __name__ == "__main__":
    sys.exit(main())
