"""Plays a module's schedule on two lanes, to find how long the device waits for each collective."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain
from typing import Literal, NamedTuple

from hlolint.analysis.step.kernels import launcher_of
from hlolint.analysis.traffic import Transfer
from hlolint.graph import async_start, call_chain, running_computations, runs_of, trip_count, walk
from hlolint.hlo import Computation, Instruction, Module
from hlolint.hlo.ops import COLLECTIVES, CONTROL_FLOW

_IS_SYNC = '"is_sync":true'  # the GPU compiler found nothing to run beside it


class Span(NamedTuple):
    """In one run of its computation."""

    instruction: Instruction
    lane: Literal["compute", "communication", "wait", "call"]
    """A `wait` is idle time on the compute lane. A `call` is a loop, a call or a branch, which has its own spans."""
    start: float
    end: float


class Wait(NamedTuple):
    transfer: Transfer
    seconds: float
    """Of all its runs in one step."""
    exposed_seconds: float
    """The part in which nothing else runs."""
    start: Instruction
    done: Instruction | None
    """None if it is synchronous."""


class Timeline(NamedTuple):
    seconds: float
    waits: list[Wait]
    spans: dict[Computation, list[Span]]
    durations: dict[Computation, float]
    """Of one run."""


class _Flight(NamedTuple):
    """A transfer that has been started."""

    transfer: Transfer
    seconds: float
    start: Instruction
    done: Instruction | None


class Player:
    def __init__(
        self,
        module: Module,
        kernel_seconds: Mapping[Instruction, float],
        transfer_seconds: Mapping[Transfer, float],
        channel: Callable[[Transfer], Hashable] | None,
    ) -> None:
        """Transfers with one `channel` take turns. Without it, the order is no schedule and nothing overlaps."""
        self._module, self._kernel_seconds, self._channel = module, kernel_seconds, channel
        self._timeline = Timeline(0.0, [], {}, {})
        self._starts: dict[Instruction, list[_Flight]] = {}
        for transfer, seconds in transfer_seconds.items():
            start = _start_of(transfer.instruction)
            done = _done_of(start, transfer.instruction) if channel else None
            self._starts.setdefault(start, []).append(_Flight(transfer, seconds, start, done))
        dones = (flight.done for flights in self._starts.values() for flight in flights)
        self._events = {*kernel_seconds, *self._starts, *dones, *module.find(*CONTROL_FLOW - {"fusion"})}

    def play(self) -> Timeline:
        for computation in running_computations(self._module):  # callees come first
            self._play(computation)
        return self._timeline._replace(seconds=self._timeline.durations[self._module.entry])

    def _play(self, computation: Computation) -> None:
        spans = self._timeline.spans[computation] = []
        pending: dict[Instruction | None, list[tuple[_Flight, float]]] = {}
        free_at: dict[Hashable, float] = {}
        now = 0.0
        for op in filter(self._events.__contains__, computation.instructions):
            for flight in self._starts.get(op, ()):
                channel = self._channel(flight.transfer) if self._channel else None
                begin = max(now, free_at.get(channel, 0.0))
                free_at[channel] = begin + flight.seconds
                spans.append(Span(flight.transfer.instruction, "communication", begin, free_at[channel]))
                pending.setdefault(flight.done or op, []).append((flight, free_at[channel]))
            for flight, end in pending.pop(op, ()):
                now = self._wait(flight, now, end, spans)
            if seconds := self._kernel_seconds.get(op) or self._call_seconds(op):
                spans.append(Span(op, "compute" if op in self._kernel_seconds else "call", now, now + seconds))
                now += seconds
        # What is awaited only in the next iteration has that long to finish.
        for flight, _ in chain.from_iterable(pending.values()):
            now = self._wait(flight, now, flight.seconds, spans)
        self._timeline.durations[computation] = now

    def _wait(self, flight: _Flight, now: float, end: float, spans: list[Span]) -> float:
        runs, exposed = runs_of(flight.start.computation).count, max(end - now, 0.0)
        self._timeline.waits.append(
            Wait(flight.transfer, flight.seconds * runs, exposed * runs, flight.start, flight.done)
        )
        if exposed:
            spans.append(Span(flight.transfer.instruction, "wait", now, end))
        return now + exposed

    def _call_seconds(self, op: Instruction) -> float:
        if op.opcode == "fusion" or not op.has("control-flow"):
            return 0.0
        trips = trip_count(op) if op.opcode == "while" else 1
        return sum(self._timeline.durations.get(callee, 0.0) for callee in op.callees) * (1 if trips is None else trips)


def _start_of(collective: Instruction) -> Instruction:
    """The op of the schedule that starts it: itself, its fusion, or the async start around those."""
    start = launcher_of(collective)
    for caller in call_chain(start.computation):
        if caller.opcode == "async-start":
            return caller
        if caller.opcode != "call":
            break
    return start


def _done_of(start: Instruction, collective: Instruction) -> Instruction | None:
    """The op that waits for it; the root of another computation if that is only in a later iteration."""
    if start.opcode == "fusion":
        return _last_fusion_of_chain(start, collective)
    if not start.info.done or _IS_SYNC in (start.attribute("backend_config") or ""):
        return None
    if start.opcode == "send":  # its data arrives with the matching recv
        arrivals = (op for op in start.computation.instructions if op.opcode == "recv-done")
        if arrival := next((op for op in arrivals if op.channel_id == start.channel_id), None):
            return arrival
    users = walk([start], lambda op: op.users if async_start(op) is start else ())
    return next((op for op in users if op.opcode == start.info.done), start.module.entry.root)


def _last_fusion_of_chain(start: Instruction, collective: Instruction) -> Instruction | None:
    """A TPU can spread a collective over a chain of fusions. The last holds a copy of it, and a done."""

    def ends() -> Iterator[Instruction]:
        for call in start.module.calls_having("async"):
            copies = (op for op in call.operands if op.opcode in COLLECTIVES and op.channel_id == collective.channel_id)
            if call.target == "AsyncCollectiveDone" and any(copies):
                yield launcher_of(call)

    return next((end for end in ends() if end.computation is start.computation), None)
