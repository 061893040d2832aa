"""How each op changes what is known of its operands."""

from collections.abc import Callable, Generator, Sequence
from itertools import permutations, starmap
from math import prod

from hlolint.analysis.replication import regions
from hlolint.analysis.replication.cancelling import after_cancelling, are_same
from hlolint.analysis.replication.exchanges import left_blank, partners, permuted
from hlolint.analysis.replication.indices import indices_of
from hlolint.analysis.replication.state import (
    SAME,
    ReplicationState,
    combined,
    either,
    moved,
    settled,
    side_by_side,
    unproved,
)
from hlolint.analysis.replication.tables import (
    ALIKE,
    Table,
    classes,
    combine,
    coordinate,
    differing_pair,
    group_labels,
    groups_along,
    in_any_order,
    join,
    pool,
    rank_labels,
)
from hlolint.analysis.scalars import integer_range
from hlolint.graph import Collective, Solver, Value, device_grid, trip_count, value_graph
from hlolint.hlo import DeviceGroups, Module
from hlolint.hlo.ops import COLLECTIVES, ELEMENTWISE, MANUAL_BORDERS, RESHAPES_AND_CASTS, TARGETS, having

Steps = Generator[Value, ReplicationState, ReplicationState]
"""Yields each value that it needs, and is sent what is known of it."""
_KEEPS_ALL_DATA = having("rearranges") | {"bitcast-convert", "reverse", "dynamic-reshape", "set-dimension-size"}
_POOLING = ("all-reduce", "all-gather", "collective-broadcast")
_SPLATS = RESHAPES_AND_CASTS | {"broadcast"}


class ReplicationSolver:
    """With a `scope`, it stops wherever the members of those groups are sure to agree, and proves no differences.

    A proof about a loop's state holds once the loop has settled or, with `in_any_trip`, in its first trip too.
    """

    def __init__(
        self, module: Module, before: Module | None, scope: DeviceGroups | None = None, *, in_any_trip: bool = False
    ) -> None:
        self._before, self._scope, self._in_any_trip = before, scope, in_any_trip
        self._graph = value_graph(module)
        self._indices = indices_of(module)
        self._grid = grid = device_grid(module)
        self._everyone = groups_along([(grid.devices, 1)], grid.devices)
        anything = coordinate([(grid.devices, 1)])
        self.unknown = settled(
            ReplicationState(anything, is_received=True, move="?", circles=frozenset([self._everyone]))
        )
        # These read only the operands that they need.
        self._on_demand: dict[str, Callable[[Value], Steps]] = {
            "while": self._loop,
            "conditional": self._conditional,
            **dict.fromkeys(COLLECTIVES, self._collective),
            **dict.fromkeys(MANUAL_BORDERS, self._border),
        }
        # These are given the states of all operands. An op that is in neither table is unknown.
        self._on_arrays: dict[str, Callable[[Value, list[ReplicationState]], ReplicationState]] = {
            **dict.fromkeys(TARGETS, self._kernel),
            "custom-call": self._kernel,
            "broadcast": _broadcast,
            **dict.fromkeys(_KEEPS_ALL_DATA, lambda value, states: combined(states, value)),
            **dict.fromkeys(("concatenate", "pad", "ConcatBitcast"), _concatenated),
            **dict.fromkeys(("slice", "dynamic-slice", "gather"), self._part),
            **dict.fromkeys(("dynamic-update-slice", "scatter"), self._update),
            **dict.fromkeys(having("mixes", "reduces", "library"), _computed_locally),
        }
        self.solver = Solver(self._graph, self._transfer, self.unknown, self._join, self._indices.of)

    def _join(
        self, state: Value, initial: ReplicationState, previous: ReplicationState, following: ReplicationState
    ) -> ReplicationState:
        merged = either([initial, following], state)
        if not self._in_any_trip:
            merged = merged._replace(must=following.must, is_varied=merged.is_varied and following.is_varied)
        return settled(merged._replace(may=join(previous.may, merged.may), blank=following.blank))

    def _transfer(self, value: Value) -> Steps:
        name, shape = value.instruction.info.name, value.shape
        if shape.element_type == "token" or (shape.is_array and not shape.size) or name == "get-dimension-size":
            return SAME
        if known := self._indices.of(value):
            is_varied = known.by_element and _is_distinct(known.tables[0], shape.size)
            return ReplicationState(known.may, known.must, is_varied=is_varied)
        if name in ("constant", "iota", "AllocateBuffer"):  # the last is written before it is read
            return ReplicationState(is_varied=name == "iota" and shape.rank == 1)
        if value.is_argument:
            return self._input(value)
        if name in self._on_demand:
            return (yield from self._on_demand[name](value))
        operands = self._graph.operands(value)
        if not operands or any(operand.shape.is_tuple for operand in operands):
            return self.unknown
        if value.opcode in ELEMENTWISE:
            result = yield from self._elementwise(value, operands)
            # A mask from the id picks among gathered data, as a slice would. The device may add the rest itself.
            if result.is_received and not result.move and value.opcode in ("select", "multiply", "and"):
                mask = next((own for own in (yield from _read(operands)) if own.may.digits and not own.has_data), SAME)
                return self._steered(value, result, mask)
            return result
        if name not in self._on_arrays:
            return self.unknown
        return self._on_arrays[name](value, (yield from _read(operands)))

    def _input(self, parameter: Value) -> ReplicationState:
        replicas = coordinate([(self._grid.replicas, self._grid.partitions)])
        pieces = regions.input_labels(parameter, self._before)
        may = self.unknown.may if pieces is None else join(pieces, replicas)
        return settled(
            ReplicationState(may, join(pieces or ALIKE, replicas), has_data=True, is_local=True, is_varied=True)
        )

    def _border(self, value: Value) -> Steps:
        border, operand = regions.border_of(value), value.own_operand
        pieces = border and regions.cut_labels(border, self._grid)
        if border is None or pieces is None or operand is None:
            return self.unknown
        if value.instruction.has("shard-to-full"):
            inner = yield operand
            is_varied = inner.is_varied and (pieces.is_uniform or not inner.must.is_uniform)
            may, must = pool(inner.may, border.manual, tuple), pool(inner.must, border.manual)
            return settled(inner._replace(may=may, must=must, is_varied=is_varied, is_received=False))
        if self._scope and self._grid.replicas == 1 and not regions.is_nested(value):
            return ReplicationState(pieces)
        whole = yield operand
        must = join(whole.must, pieces) if whole.is_varied else whole.must
        return settled(whole._replace(may=join(whole.may, pieces), must=must, is_local=whole.has_data))

    def _collective(self, value: Value) -> Steps:
        _, instruction, path = value
        kind, operands = instruction.opcode.removesuffix("-start"), self._graph.operands(value)
        if instruction.info.result_index is not None:
            if path[:1] != (instruction.info.result_index,):
                return self.unknown
            path = path[1:]
        groups, number = partners(instruction), path[0] if path else 0
        if groups is None or not 0 <= number < len(operands) or operands[number].shape.is_tuple:
            return self.unknown
        if kind in _POOLING:
            if self._scope and not differing_pair(group_labels(groups), self._scope):
                return ReplicationState(group_labels(groups))
            return _pooled((yield operands[number]), groups, kind)
        if kind == "collective-permute" and (path or len(operands) == 1):
            sent = yield operands[number]
            pairs, count = Collective(instruction).groups, self._grid.devices
            must = permuted(sent.must, pairs, count) if sent.has_data or pairs.count == count else ALIKE
            may, blank = permuted(sent.may, pairs, count), left_blank(sent.blank, pairs, count)
            return moved(sent._replace(may=may, must=must, blank=blank, is_received=True), value, groups)
        if kind not in ("reduce-scatter", "all-to-all"):
            return self.unknown
        if kind == "all-to-all" and path:  # each device is sent a different one of the operands
            sent = unproved(combined((yield from _read(operands)), value))._replace(is_varied=False)
        else:
            sent = yield operands[number]
        whole, ranks = (
            _pooled(sent, groups, "all-reduce" if kind == "reduce-scatter" else "all-gather"),
            rank_labels(groups),
        )
        must = join(whole.must, ranks) if sent.is_varied and sent.has_data else whole.must
        return settled(whole._replace(may=join(whole.may, ranks), must=must, is_local=sent.has_data))

    def _loop(self, value: Value) -> Steps:
        loop = self._graph.loop(value)
        if loop is None:
            return self.unknown
        initial, following = loop.initial(value.path), self._graph.producer(loop.next_state(value.path))
        trips = trip_count(value.instruction)
        if following == loop.state(value.path) or trips == 0:
            return (yield initial)
        result = yield following
        if trips is not None:
            return result
        first, test = (yield initial), (yield loop.test)
        result = result._replace(may=join(join(result.may, first.may), test.may))
        if test.may.is_uniform:
            return result
        # Devices that run until a value is reached all end with that value. A count of the trips does differ.
        amount = self._indices.increment_of(loop, value.path)
        counts_trips = amount is not None and first.may.is_uniform and self._indices.exact(amount) is not None
        is_float = not integer_range(value.shape.element_type) and value.shape.element_type != "pred"
        if not counts_trips and not (is_float and result.has_data):
            return unproved(result)
        return result._replace(
            must=join(result.must, test.must),
            has_data=result.has_data or test.has_data,
            is_local=result.is_local or test.is_local,
        )

    def _conditional(self, value: Value) -> Steps:
        results = list(map(self._graph.producer, self._graph.sources(value)))
        if not value.operands or not results:
            return self.unknown
        return (yield from self._choice(value, self._graph.operand(value, 0), results))

    def _choice(self, value: Value, selector: Value, options: Sequence[Value]) -> Steps:
        """A `conditional` or a `select`. A true selector picks the first option."""
        if len({self._indices.exact(option) or option for option in options}) == 1:
            return (yield options[0])
        exact = self._indices.exact(selector)
        picks = exact and branch_taken(exact, selector.shape.element_type, len(options))
        if picks and picks.is_uniform:
            return (yield options[picks.values[0]])
        test, *states = yield from _read([selector, *options])
        if picks:
            result = _picked(value, picks, states, [self._indices.exact(option) is not None for option in options])
            # The root of a broadcast may keep its own copy.
            own = (s.is_local and not self._pool_behind(option) for option, s in zip(options, states, strict=True))
            return unproved(result) if self._may_put_back(test, options) and any(own) else result
        is_whole = self._graph.producer(selector, _SPLATS).shape.size == 1
        if test.may.is_uniform:
            if is_whole:
                # Without data, the loop's trips pick the option, and the one that counts may be the one that agrees.
                is_free = test.has_data or all(state.must == states[0].must for state in states)
                return either(states, value) if is_free else unproved(either(states, value))
            return side_by_side([unproved(s) if s.is_patchy and not test.has_data else s for s in states], value)
        result = combined([test, *states], value)
        if self._may_put_back(test, options):
            return unproved(result)
        if not test.has_data and test.must.is_uniform:  # it may never pick the option that differs
            agreed = all(state.must == states[0].must for state in states)
            return result if agreed else unproved(result)
        return result

    def _elementwise(self, value: Value, operands: list[Value]) -> Steps:
        opcode = value.opcode
        if opcode == "select" and len(operands) == 3:
            return (yield from self._choice(value, operands[0], operands[1:]))
        if len(operands) == 2:
            if opcode in ("subtract", "xor", "divide") and are_same(*operands):
                return SAME
            if rest := after_cancelling(opcode, *operands):
                return (yield rest)
            is_logical = value.instruction.shape.element_type == "pred"
            if opcode in ("multiply", "and") or (opcode == "or" and is_logical):
                for factor, other in (operands, operands[::-1]):
                    exact = self._indices.exact(factor)
                    if exact and (absorbing := int(opcode == "or")) in exact.values:
                        return (yield from self._masked(value, exact, absorbing, other))
        states = yield from _read(operands)
        result = combined(states, value)
        if opcode in ("maximum", "minimum", "or", "and") and any(starmap(self._holds, permutations(operands, 2))):
            return unproved(result)  # the extreme of all devices absorbs each one's own
        if opcode == "xor" and value.instruction.shape.element_type == "u32" and result.must.digits:
            return result._replace(has_data=True)  # random bits are as good as data, even from a constant key
        if result.may.is_uniform or not value.instruction.has("lossy"):
            return result
        if not result.has_data:
            return result._replace(must=ALIKE, is_varied=False)
        if opcode in ("compare", "subtract") and self._may_move_together(operands, states):
            return unproved(result)
        return result

    def _masked(self, value: Value, mask: Table, absorbing: int, other: Value) -> Steps:
        if mask.is_uniform:
            return SAME
        # Each value of the mask makes an option of its own, and the absorbing one blanks the other operand.
        state = yield other
        if not state.has_data:
            return ReplicationState(join(classes(mask), state.may))
        options = classes(mask)
        may, must = (
            options
            if options.is_symbolic and join(options, labels) == options
            else classes(combine(lambda factor, label: (factor, factor == absorbing or label), mask, labels))
            for labels in (state.may, state.must)
        )
        blank = combine(lambda factor, was_blank: was_blank or factor == absorbing, mask, state.blank)
        return settled(state._replace(may=may, must=must, blank=blank))

    def _may_move_together(self, operands: Sequence[Value], states: Sequence[ReplicationState]) -> bool:
        """Two positions that differ between devices, such as a range's start and end, may keep one distance."""
        if not integer_range(operands[0].shape.element_type) or any(s.may.is_uniform for s in states):
            return False
        return not all(state.is_local for state in states) or any(map(self._graph.is_loop_state, operands))

    def _kernel(self, value: Value, states: list[ReplicationState]) -> ReplicationState:
        """It may do anything, a collective included."""
        if value.instruction.flag("custom_call_has_side_effect"):
            return self.unknown
        result = unproved(combined(states, value, accumulates=False))
        return moved(result._replace(is_received=True, is_varied=False), value, self._everyone)

    def _part(self, value: Value, states: list[ReplicationState]) -> ReplicationState:
        whole, *starts = states
        if value.opcode != "gather" and value.shape.size == value.operands[0].shape.size:
            return whole
        whole = unproved(whole) if whole.is_patchy else whole
        start = combined(starts, value) if starts else SAME
        start = start._replace(is_varied=False) if whole.is_varied else unproved(start)._replace(is_varied=False)
        return self._steered(value, combined([whole, start], value), start)

    def _update(self, value: Value, states: list[ReplicationState]) -> ReplicationState:
        if len(states) < 2:
            return self.unknown
        operands, is_scatter = self._graph.operands(value), value.opcode == "scatter"
        base, update = states[0], states[-1 if is_scatter else 1]
        if not is_scatter and operands[1].shape.size == value.shape.size:
            return update
        rest = states[1:-1] if is_scatter else states[2:]
        start = combined(rest, value) if rest else SAME
        # Updates can add up to overwrite all that differed.
        may_cover = is_scatter and _overwrites(value) and operands[-1].shape.size >= value.shape.size
        base = unproved(base) if may_cover or base.is_patchy or self._graph.is_loop_state(operands[0]) else base
        result = side_by_side([base, combined([update, start], value)], value)._replace(is_varied=update.is_varied)
        if self._may_put_back(start, operands[:1]):
            result = unproved(result)
        return self._steered(value, result, start)

    def _may_put_back(self, position: ReplicationState, wholes: Sequence[Value]) -> bool:
        """A device may put its own data where a collective's result has the same, as a contrastive loss does."""
        return not position.may.is_uniform and not position.is_local and any(map(self._pool_behind, wholes))

    def _pool_behind(self, value: Value) -> Value | None:
        producer = self._graph.producer(value, _SPLATS | {"compare"})
        return producer if producer.opcode.removesuffix("-start") in _POOLING else None

    def _holds(self, whole: Value, own: Value) -> bool:
        """Whether `whole` comes from a collective of `own`."""
        pooled, producer = self._pool_behind(whole), self._graph.producer
        return bool(pooled and producer(own, _SPLATS) in [producer(sent, _SPLATS) for sent in pooled.operands])

    def _steered(self, value: Value, result: ReplicationState, start: ReplicationState) -> ReplicationState:
        """Devices that pick places by their ids may, over several steps, all visit the same ones."""
        if start.may.is_uniform or start.is_local:
            return result
        return moved(result, value, groups_along(start.may.digits, self._grid.devices))


def _broadcast(value: Value, states: list[ReplicationState]) -> ReplicationState:
    return states[0]._replace(is_varied=states[0].is_varied and value.shape.size == value.operands[0].shape.size)


def _overwrites(scatter: Value) -> bool:
    """As `.at[...].set` does, and `.add` does not."""
    return all(callee.root.opcode == "parameter" for callee in scatter.instruction.callees)


def _concatenated(value: Value, states: list[ReplicationState]) -> ReplicationState:
    is_varied = len(set(value.graph.operands(value))) == len(states) and all(state.is_varied for state in states)
    return side_by_side(states, value)._replace(is_varied=is_varied)


def _computed_locally(value: Value, states: list[ReplicationState]) -> ReplicationState:
    first, path, reduces = states[0], value.path, value.instruction.has("reduces")
    result = combined(states, value, accumulates=False)
    if path and reduces and 0 <= path[0] < len(states):  # a sort's keys do not depend on its payload
        result = result._replace(must=join(first.must, states[path[0]].must))
    # A sum cannot tell where in the array the same data was put.
    if not result.has_data or (result.is_patchy and result.move and value.opcode != "rng-bit-generator"):
        result = unproved(result)
    is_varied = first.is_varied and (reduces or all(state.is_varied for state in states[:2]))
    return result._replace(is_varied=is_varied, is_patchy=result.is_patchy and value.shape.size > 1)


def _read(values: Sequence[Value]) -> Generator[Value, ReplicationState, list[ReplicationState]]:
    states = []
    for value in values:
        states.append((yield value))
    return states


def _is_distinct(elements: Table, size: int) -> bool:
    return prod(length for length, _ in elements.digits) == size and classes(elements).is_symbolic


def branch_taken(selector: Table, element_type: str, branches: int) -> Table:
    """As in XLA: true takes the first branch, and an index that is out of range takes the last."""
    if element_type == "pred":
        return combine(lambda choice: min(int(not choice), branches - 1), selector)
    return combine(lambda choice: int(choice) if 0 <= choice < branches else branches - 1, selector)


def _picked(
    value: Value, picks: Table, options: Sequence[ReplicationState], is_number: Sequence[bool]
) -> ReplicationState:
    """Each device takes the option that its id decides."""
    used = [options[pick] for pick in sorted(set(picks.values))]
    result = combined(used, value)
    may, must = (
        classes(combine(lambda pick, *labels: (pick, labels[pick]), picks, *labellings))
        for labellings in ([option.may for option in options], [option.must for option in options])
    )
    if not result.has_data and not all(option.may.is_uniform for option in used):
        must = ALIKE
    # What one device holds and what another was sent may be the same data. Data and a constant are not.
    for circle in () if any(is_number) else result.circles:
        must = pool(must, circle)
    blanks = (option.blank for option in options)
    blank = combine(lambda pick, *was_blank: is_number[pick] or was_blank[pick], picks, *blanks)
    return settled(result._replace(may=may, must=must, blank=blank if result.has_data else ALIKE))


def _pooled(sent: ReplicationState, groups: DeviceGroups, kind: str) -> ReplicationState:
    may, must = pool(sent.may, groups, in_any_order if kind == "all-reduce" else tuple), pool(sent.must, groups)
    is_patchy = sent.is_patchy or (kind == "all-gather" and not sent.must.is_symbolic)  # some members may not differ
    sent = sent._replace(blank=ALIKE, is_patchy=is_patchy)
    if kind == "collective-broadcast":  # a device outside the groups gets zeros
        return settled(unproved(sent)._replace(may=join(may, group_labels(groups))))
    if kind == "all-gather":
        is_varied = sent.is_varied and differing_pair(sent.must, groups) is not None
        return settled(sent._replace(may=may, must=must, is_varied=is_varied, is_received=True))
    # Sums of different numbers may be equal. Those of different data are not.
    return settled(sent._replace(may=may, must=must if sent.has_data else ALIKE))
