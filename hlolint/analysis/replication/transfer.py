"""How each op changes what is known of its operands."""

from collections.abc import Generator, Sequence
from math import prod

from hlolint.analysis.collectives import Collective
from hlolint.analysis.devices import device_grid
from hlolint.analysis.loops import trip_count
from hlolint.analysis.replication import regions
from hlolint.analysis.replication.arithmetic import integer_range
from hlolint.analysis.replication.exchanges import left_blank, partners, permuted
from hlolint.analysis.replication.flow import Value, flow_of, is_whole_loop, loop_of, shape_of
from hlolint.analysis.replication.indices import indices_of
from hlolint.analysis.replication.spread import SAME, Spread, combined, either, moved, settled, side_by_side, unproved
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
from hlolint.hlo import DeviceGroups, Module
from hlolint.hlo.opcodes import COLLECTIVES, CUTS, ELEMENTWISE, JOINS

Steps = Generator[Value, Spread, Spread]
"""Yields each value that it needs, and is sent what is known of it."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_REARRANGES = _words("reshape bitcast bitcast-convert transpose reverse dynamic-reshape set-dimension-size")
_MIXES = _words("dot ragged-dot scaled-dot convolution cholesky triangular-solve fft")
_REDUCES = _words("reduce reduce-window sort topk scan map select-and-scatter rng-bit-generator")
_LOSES_DETAIL = _words(
    """abs and ceil clamp compare count-leading-zeros divide floor is-finite maximum minimum multiply popcnt remainder
    round-nearest-afz round-nearest-even select sign subtract"""
)
_LOCAL_LIBRARIES = ("__cublas", "__cudnn", "__onednn", "__triton", "__gpu", "lapack_", "cusolver", "TopK", "cu_")
_HAS_OTHER_SOURCES = _words("rng infeed recv recv-done rng-get-and-update-state")


class Transfer:
    """With a `scope`, it stops wherever the members of those groups are sure to agree, and proves no differences."""

    def __init__(self, module: Module, before: Module | None, scope: DeviceGroups | None) -> None:
        self._before = before
        self._scope = scope
        self._flow = flow_of(module)
        self._indices = indices_of(module)
        self._grid = grid = device_grid(module)
        self._everyone = groups_along([(grid.devices, 1)], grid.devices)
        self.unknown = settled(
            Spread(coordinate([(grid.devices, 1)]), is_received=True, move="?", circles=frozenset([self._everyone]))
        )

    def steps(self, value: Value) -> Steps:
        instruction, shape = value[1], shape_of(value)
        opcode = instruction.opcode
        if shape.element_type == "token" or (shape.is_array and not shape.size) or opcode == "get-dimension-size":
            return SAME
        if known := self._indices.of(value):
            return Spread(
                known.may, known.must, is_varied=known.by_element and _is_distinct(known.tables[0], shape.size)
            )
        if (
            opcode in ("constant", "iota") or instruction.target == "AllocateBuffer"
        ):  # which is written before it is read
            return Spread(is_varied=opcode == "iota" and shape.rank == 1)
        if opcode == "parameter":
            return self._input(value) if value[0].parent is None else self.unknown
        if opcode == "while":
            return (yield from self._loop(value))
        if opcode == "conditional":
            return (yield from self._conditional(value))
        if opcode.removesuffix("-start") in COLLECTIVES:
            return (yield from self._collective(value))
        if opcode == "custom-call" and instruction.target in (*CUTS, *JOINS):
            return (yield from self._border(value))
        operands = self._flow.operands(value)
        if not operands or opcode in _HAS_OTHER_SOURCES or any(shape_of(operand).is_tuple for operand in operands):
            return self.unknown
        if opcode in ELEMENTWISE:
            return (yield from self._elementwise(value, operands))
        return self._array_op(value, operands, (yield from _read(operands)))

    def _input(self, parameter: Value) -> Spread:
        replicas = coordinate([(self._grid.replicas, self._grid.partitions)])
        pieces = regions.input_labels(parameter, self._before)
        may = self.unknown.may if pieces is None else join(pieces, replicas)
        return settled(Spread(may, join(pieces or ALIKE, replicas), has_data=True, is_local=True, is_varied=True))

    def _border(self, value: Value) -> Steps:
        border, operand = regions.border_of(value), regions.crossing_operand(value)
        pieces = border and regions.cut_labels(border, self._grid)
        if border is None or pieces is None or operand is None:
            return self.unknown
        source = self._flow.producer((value[0], operand, ()))
        if value[1].target in JOINS:
            inner = yield source
            is_varied = inner.is_varied and (pieces.is_uniform or not inner.must.is_uniform)
            may, must = pool(inner.may, border.manual, tuple), pool(inner.must, border.manual)
            return settled(inner._replace(may=may, must=must, is_varied=is_varied, is_received=False))
        if self._scope and self._grid.replicas == 1 and not regions.is_nested(value):
            return Spread(pieces)
        whole = yield source
        must = join(whole.must, pieces) if whole.is_varied else whole.must
        return settled(whole._replace(may=join(whole.may, pieces), must=must, is_local=whole.has_data))

    def _collective(self, value: Value) -> Steps:
        _, instruction, path = value
        kind, operands = instruction.opcode.removesuffix("-start"), self._flow.operands(value)
        if instruction.opcode in ("all-gather-start", "collective-permute-start"):
            if path[:1] != (1,):
                return self.unknown
            path = path[1:]
        groups, number = partners(instruction), path[0] if path else 0
        if groups is None or not 0 <= number < len(operands) or shape_of(operands[number]).is_tuple:
            return self.unknown
        if kind in ("all-reduce", "all-gather", "collective-broadcast"):
            if self._scope and not differing_pair(group_labels(groups), self._scope):
                return Spread(group_labels(groups))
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
        frame, loop, path = value
        flow = self._flow
        body, condition = (flow.enter(frame, loop, branch) if is_whole_loop(loop) else None for branch in (0, 1))
        if body is None or condition is None:
            return self.unknown
        state, following = (body, body.computation.parameters[0], path), flow.result(body, path)
        trips = trip_count(loop)
        if following == state or trips == 0:
            return (yield flow.initial(state))
        result = yield following
        if trips is not None:
            return result
        first, test = (yield flow.initial(state)), (yield flow.result(condition))
        result = result._replace(may=join(join(result.may, first.may), test.may))
        if test.may.is_uniform:
            return result
        # Devices that run until a value is reached all end with that value. A count of the trips does differ.
        amount = self._indices.increment_of(state)
        counts_trips = amount is not None and first.may.is_uniform and self._indices.exact(amount) is not None
        is_float = not integer_range(shape_of(value).element_type) and shape_of(value).element_type != "pred"
        if not counts_trips and not (is_float and result.has_data):
            return unproved(result)
        return result._replace(
            must=join(result.must, test.must),
            has_data=result.has_data or test.has_data,
            is_local=result.is_local or test.is_local,
        )

    def _conditional(self, value: Value) -> Steps:
        frame, instruction, path = value
        branches = [self._flow.enter(frame, instruction, branch) for branch in range(len(instruction.callees))]
        results = [self._flow.result(branch, path) for branch in branches if branch]
        if not instruction.operands or not results or len(results) < len(branches):
            return self.unknown
        return (yield from self._choice(value, self._flow.operand(value, 0), results))

    def _choice(self, value: Value, selector: Value, options: Sequence[Value]) -> Steps:
        """A `conditional` or a `select`. A true selector picks the first option."""
        if len({self._indices.exact(option) or option for option in options}) == 1:
            return (yield options[0])
        exact = self._indices.exact(selector)
        picks = exact and branch_taken(exact, shape_of(selector).element_type, len(options))
        if picks and picks.is_uniform:
            return (yield options[picks.values[0]])
        test, *spreads = yield from _read([selector, *options])
        if picks:
            return _picked(value, picks, spreads, [self._indices.exact(option) is not None for option in options])
        is_whole = shape_of(self._flow.behind(selector, _SPLATS)).size == 1
        if test.may.is_uniform:
            if is_whole:
                # Without data, the loop's trips pick the option, and the one that counts may be the one that agrees.
                is_free = test.has_data or all(spread.must == spreads[0].must for spread in spreads)
                return either(spreads, value) if is_free else unproved(either(spreads, value))
            return side_by_side([unproved(s) if s.is_patchy and not test.has_data else s for s in spreads], value)
        result = combined([test, *spreads], value)
        if not test.has_data and test.must.is_uniform:  # it may never pick the option that differs
            agreed = all(spread.must == spreads[0].must for spread in spreads)
            return result if agreed else unproved(result)
        return result

    def _elementwise(self, value: Value, operands: list[Value]) -> Steps:
        opcode = value[1].opcode
        if opcode == "select" and len(operands) == 3:
            return (yield from self._choice(value, operands[0], operands[1:]))
        if len(operands) == 2:
            if operands[0] == operands[1] and opcode in ("subtract", "xor"):
                return SAME
            if rest := self._after_cancelling(opcode, *operands):
                return (yield rest)
            is_logical = value[1].shape.element_type == "pred"
            if opcode in ("multiply", "and") or (opcode == "or" and is_logical):
                for factor, other in (operands, operands[::-1]):
                    exact = self._indices.exact(factor)
                    if exact and (absorbing := int(opcode == "or")) in exact.values:
                        return (yield from self._masked(value, exact, absorbing, other))
        spreads = yield from _read(operands)
        result = combined(spreads, value)
        if opcode == "xor" and value[1].shape.element_type == "u32" and result.must.digits:
            return result._replace(has_data=True)  # random bits are as good as data, even from a constant key
        if result.may.is_uniform or opcode not in _LOSES_DETAIL:
            return result
        if not result.has_data:
            return result._replace(must=ALIKE, is_varied=False)
        if opcode in ("compare", "subtract") and self._may_move_together(operands, spreads):
            return unproved(result)
        return result

    def _masked(self, value: Value, mask: Table, absorbing: int, other: Value) -> Steps:
        if mask.is_uniform:
            return SAME
        # Each value of the mask makes an option of its own, and the absorbing one blanks the other operand.
        spread = yield other
        if not spread.has_data:
            return Spread(join(classes(mask), spread.may))
        may, must = (
            classes(combine(lambda factor, label: (factor, factor == absorbing or label), mask, labels))
            for labels in (spread.may, spread.must)
        )
        blank = combine(lambda factor, was_blank: was_blank or factor == absorbing, mask, spread.blank)
        return settled(spread._replace(may=may, must=must, blank=blank))

    def _after_cancelling(self, opcode: str, left: Value, right: Value) -> Value | None:
        """`u` for `x + (u - x)` and `(u + x) - x`, as in a straight-through gradient."""
        inverse = {"add": "subtract", "subtract": "add"}.get(opcode)
        for outer, term in ((left, right), (right, left))[: 2 if opcode == "add" else 1]:
            if outer[1].opcode == inverse and len(outer[1].operands) == 2:
                first, second = self._flow.operands(outer)
                if second == term or (first == term and inverse == "add"):
                    return first if second == term else second
        if opcode == "subtract" and right[1].opcode == "subtract" and len(right[1].operands) == 2:
            first, second = self._flow.operands(right)
            return second if first == left else None
        return None

    def _may_move_together(self, operands: Sequence[Value], spreads: Sequence[Spread]) -> bool:
        """Two positions that differ between devices, such as a range's start and end, may keep one distance."""
        if not integer_range(shape_of(operands[0]).element_type) or any(s.may.is_uniform for s in spreads):
            return False
        return not all(spread.is_local for spread in spreads) or any(loop_of(operand) for operand in operands)

    def _array_op(self, value: Value, operands: list[Value], spreads: list[Spread]) -> Spread:
        _, instruction, path = value
        opcode, first = instruction.opcode, spreads[0]
        if opcode in _REARRANGES:
            return combined(spreads, value)
        if opcode == "broadcast":
            return first._replace(is_varied=first.is_varied and instruction.shape.size == shape_of(operands[0]).size)
        if opcode in ("concatenate", "pad") or instruction.target == "ConcatBitcast":
            is_varied = len(set(operands)) == len(operands) and all(spread.is_varied for spread in spreads)
            return side_by_side(spreads, value)._replace(is_varied=is_varied)
        if opcode in ("slice", "dynamic-slice", "gather"):
            return self._part(value, first, spreads[1:], shape_of(operands[0]).size)
        if opcode in ("dynamic-update-slice", "scatter") and len(spreads) > 1:
            return self._update(value, operands, spreads)
        is_local = opcode in _MIXES or opcode in _REDUCES or instruction.target.startswith(_LOCAL_LIBRARIES)
        result = combined(spreads, value, accumulates=False)
        if not is_local:  # a kernel of its own may do anything, a collective included
            if instruction.flag("custom_call_has_side_effect") or not instruction.target:
                return self.unknown
            return moved(unproved(result)._replace(is_received=True, is_varied=False), value, self._everyone)
        if path and opcode in _REDUCES and 0 <= path[0] < len(spreads):  # a sort's keys do not depend on its payload
            result = result._replace(must=join(first.must, spreads[path[0]].must))
        # A sum cannot tell where in the array the same data was put.
        if not result.has_data or (result.is_patchy and result.move and opcode != "rng-bit-generator"):
            result = unproved(result)
        is_varied = first.is_varied and (opcode in _REDUCES or all(spread.is_varied for spread in spreads[:2]))
        return result._replace(is_varied=is_varied, is_patchy=result.is_patchy and shape_of(value).size > 1)

    def _part(self, value: Value, whole: Spread, starts: list[Spread], size: int) -> Spread:
        if value[1].opcode != "gather" and shape_of(value).size == size:
            return whole
        whole = unproved(whole) if whole.is_patchy else whole
        start = combined(starts, value) if starts else SAME
        start = start._replace(is_varied=False) if whole.is_varied else unproved(start)._replace(is_varied=False)
        return self._steered(value, combined([whole, start], value), start)

    def _update(self, value: Value, operands: list[Value], spreads: list[Spread]) -> Spread:
        is_scatter = value[1].opcode == "scatter"
        base, update = spreads[0], spreads[-1 if is_scatter else 1]
        if not is_scatter and shape_of(operands[1]).size == shape_of(value).size:
            return update
        rest = spreads[1:-1] if is_scatter else spreads[2:]
        start = combined(rest, value) if rest else SAME
        # Updates can add up to overwrite all that differed.
        base = unproved(base) if base.is_patchy or loop_of(operands[0]) else base
        result = side_by_side([base, combined([update, start], value)], value)._replace(is_varied=update.is_varied)
        return self._steered(value, result, start)

    def _steered(self, value: Value, result: Spread, start: Spread) -> Spread:
        """Devices that pick places by their ids may, over several steps, all visit the same ones."""
        if start.may.is_uniform or start.is_local:
            return result
        return moved(result, value, groups_along(start.may.digits, self._grid.devices))


_SPLATS = _words("broadcast reshape bitcast convert")


def _read(values: Sequence[Value]) -> Generator[Value, Spread, list[Spread]]:
    spreads = []
    for value in values:
        spreads.append((yield value))
    return spreads


def _is_distinct(elements: Table, size: int) -> bool:
    return prod(length for length, _ in elements.digits) == size and classes(elements).is_symbolic


def branch_taken(selector: Table, element_type: str, branches: int) -> Table:
    """As in XLA: true takes the first branch, and an index that is out of range takes the last."""
    if element_type == "pred":
        return combine(lambda choice: min(int(not choice), branches - 1), selector)
    return combine(lambda choice: int(choice) if 0 <= choice < branches else branches - 1, selector)


def _picked(value: Value, picks: Table, options: Sequence[Spread], is_number: Sequence[bool]) -> Spread:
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


def _pooled(sent: Spread, groups: DeviceGroups, kind: str) -> Spread:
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
