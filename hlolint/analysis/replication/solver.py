"""Works out the spread of a value from those that it depends on, and runs loops to a fixed point."""

from heapq import heappop, heappush

from hlolint.analysis.replication.flow import Value, flow_of, is_whole_loop, loop_of
from hlolint.analysis.replication.indices import indices_of
from hlolint.analysis.replication.spread import Spread, either, settled
from hlolint.analysis.replication.tables import join
from hlolint.analysis.replication.transfer import Steps, Transfer
from hlolint.hlo import DeviceGroups, Module

_MOST_REVISIONS = 16  # of one part of a loop's state; it is then given up as unknown


class Solver:
    """A proof about a loop's state holds once the loop has settled or, with `in_any_trip`, in its first trip too."""

    def __init__(
        self, module: Module, before: Module | None, scope: DeviceGroups | None = None, *, in_any_trip: bool = False
    ) -> None:
        self._in_any_trip = in_any_trip
        self._flow = flow_of(module)
        self._indices = indices_of(module)
        self._transfer = Transfer(module, before, scope)
        self.spreads: dict[Value, Spread] = {}
        self.reads: dict[Value, list[Value]] = {}
        """The values from which each one was worked out."""
        self._readers: dict[Value, dict[Value, None]] = {}
        self._ranks: dict[Value, int] = {}
        self._revisions: dict[Value, int] = {}
        self._stale: list[tuple[int, Value]] = []
        self._queued: set[Value] = set()

    def of(self, value: Value) -> Spread:
        if value not in self.spreads:
            self._run(value)
        while self._stale:
            _, stale = heappop(self._stale)
            self._queued.remove(stale)
            earlier = self.spreads[stale]
            self._run(stale)
            if self.spreads[stale] != earlier:
                for reader in self._readers.get(stale, ()):
                    self._queue(reader)
        return self.spreads[value]

    def _queue(self, value: Value) -> None:
        if value not in self._queued:
            self._queued.add(value)
            heappush(self._stale, (self._ranks[value], value))

    def _run(self, value: Value) -> None:
        spreads = self.spreads
        stack = [self._start(value)]
        answer: Spread | None = None
        while stack:
            current, steps, reads = stack[-1]
            try:
                needed = steps.send(answer)  # type: ignore[arg-type]
            except StopIteration as done:
                spreads[current] = answer = done.value
                stack.pop()
                if current not in self._ranks:
                    self._ranks[current] = len(self._ranks)
                    if current in self._revisions:
                        self._queue(current)
                continue
            reads.append(needed)
            self._readers.setdefault(needed, {})[current] = None
            answer = spreads.get(needed)
            if answer is None:
                stack.append(self._start(needed))

    def _start(self, value: Value) -> tuple[Value, Steps, list[Value]]:
        loop = loop_of(value)
        is_state = loop and not value[0].branch and is_whole_loop(loop[1]) and not self._indices.of(value)
        self.reads[value] = []
        return value, self._state(value) if is_state else self._transfer.steps(value), self.reads[value]

    def _state(self, state: Value) -> Steps:
        """At first only the value before the loop, which breaks the cycle. The body is added when it is revised."""
        first = yield self._flow.initial(state)
        following = self._flow.result(state[0], state[2])
        if following == state:
            return first
        if state not in self._revisions:
            self._revisions[state] = 0
            return first
        earlier, later = self.spreads[state], (yield following)
        merged = either([first, later], state)
        if not self._in_any_trip:
            merged = merged._replace(must=later.must, is_varied=merged.is_varied and later.is_varied)
        merged = settled(merged._replace(may=join(earlier.may, merged.may), blank=later.blank))
        self._revisions[state] += merged != earlier
        return merged if self._revisions[state] < _MOST_REVISIONS else self._transfer.unknown
