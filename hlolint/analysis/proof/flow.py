"""A stage as the proof reads it: arrays that are computed from arrays, with calls, fusions and tuples dissolved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from hlolint.graph import Frame, Value, declared_sharding, value_graph, walk
from hlolint.hlo import Instruction, Module, Sharding
from hlolint.hlo.ops import ELEMENTWISE, having
from hlolint.interpret.errors import CannotRun

_PASSING = having("structural", "forwards", "async") - having("collective", "control-flow")
_CALLS = ("call", "fusion", "async-start")
_DEEPEST = 100
_MOST_SHARDINGS = 8


class FlowNode:
    """One array that an instruction computes.

    `kind` is the op's name in the table of ops, without `-start`. Further kinds are `input`, `carry` (a loop's state
    at the start of a trip), `result` (its state at the end) and `nothing` (a token, or an array without elements).
    """

    __slots__ = ("carry", "instruction", "kind", "loop", "number", "operands", "part", "path", "shape", "type")

    def __init__(self, value: Value, kind: str, number: int, loop: FlowLoop | None) -> None:
        shape = value.shape
        if shape.dynamic or shape.element_type in ("unknown", "buffer"):
            raise CannotRun(
                "it has dynamic shapes" if shape.dynamic else f"it has values of type `{shape.element_type}`"
            )
        self.instruction: Instruction = value.instruction
        self.path = value.path
        self.kind = kind if shape.size or kind in ("input", "carry", "result", "while") else "nothing"
        self.number = number
        """In the order of the program."""
        self.loop = loop
        """The innermost one around it."""
        self.shape = shape.dims
        self.type = shape.element_type
        self.part = 0
        """Which of the instruction's results it is. For an input, which of the program's."""
        self.operands: list[FlowNode] = []
        self.carry: Carry | None = None

    @property
    def sharding(self) -> Sharding | None:
        holder = self.carry.loop.node.instruction if self.carry else self.instruction
        sharding = declared_sharding(holder)
        return sharding and sharding.at(holder.shape, self.path)

    @property
    def shardings(self) -> list[Sharding | None]:
        """Its own, then those that copies and constraints give it, then those of the elementwise ops that read it."""
        if self.path or self.carry:
            return [self.sharding]
        forwarded = walk([self.instruction], lambda own: (user for user in own.users if user.has("forwards")))
        copies = list(islice(forwarded, _MOST_SHARDINGS))
        users = (user for own in copies for user in own.users if user.opcode in ELEMENTWISE)
        readers = islice((user for user in users if user.shape.dims == self.shape), _MOST_SHARDINGS)
        return [self.sharding, *map(declared_sharding, (*copies[1:], *readers))]

    @property
    def loops(self) -> list[FlowLoop]:
        """All around it, the outermost first."""
        return [*self.loop.node.loops, self.loop] if self.loop else []

    def __repr__(self) -> str:
        return f"<{self.kind} {self.instruction.name}{list(self.path) or ''}>"


@dataclass(eq=False)
class FlowLoop:
    node: FlowNode
    test: FlowNode = field(init=False)
    carries: list[Carry] = field(default_factory=list)
    """Without those that never change: the body reads their initial values."""
    nodes: list[FlowNode] = field(default_factory=list)
    """Of the body. A loop inside is one node."""
    condition: list[FlowNode] = field(default_factory=list)

    @property
    def inputs(self) -> list[FlowNode]:
        """What its state starts from, and what its body reads from outside."""
        read = [*(carry.initial for carry in self.carries), *(own for node in self.nodes for own in node.operands)]
        return [own for own in read if own.loop is not self]


@dataclass(eq=False)
class Carry:
    loop: FlowLoop
    initial: FlowNode
    state: FlowNode
    following: FlowNode = field(init=False)
    result: FlowNode = field(init=False)


def sources(node: FlowNode) -> list[FlowNode]:
    """All that a node's value depends on directly."""
    carry = node.carry
    return node.operands if carry is None else [carry.initial, carry.following, carry.loop.test, carry.state]


class ArrayFlow:
    """Only what the outputs depend on is kept."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.inputs: list[FlowNode] = []
        self.nodes: list[FlowNode] = []
        """Outside all loops."""
        self.loops: dict[FlowNode, FlowLoop] = {}
        self._graph = value_graph(module)
        self._made: dict[Value, FlowNode] = {}
        self._count = 0
        top = self._graph.value(module.entry.root)
        for parameter in module.entry.parameters:
            for path, _ in parameter.shape.indexed_leaves():
                self.inputs.append(node := self._new(Value(top.frame, parameter, path), "input", None))
                node.part = len(self.inputs) - 1
        self._read(top.frame, None, 0)
        self.outputs = self._leaves(top)
        self._drop_unused()
        self._made.clear()

    def all_nodes(self) -> Iterator[FlowNode]:
        """In the order of the program."""
        pending = self.nodes[::-1]
        yield from self.inputs
        while pending:
            yield (node := pending.pop())
            if loop := self.loops.get(node):
                pending += reversed(
                    [*(c.state for c in loop.carries), *loop.condition, *loop.nodes, *(c.result for c in loop.carries)]
                )

    def _new(self, value: Value, kind: str, loop: FlowLoop | None) -> FlowNode:
        self._count += 1
        node = self._made[value] = FlowNode(value, kind, self._count, loop)
        return node

    def _add(self, value: Value, kind: str, loop: FlowLoop | None) -> FlowNode:
        node = self._new(value, kind, loop)
        (loop.nodes if loop else self.nodes).append(node)
        return node

    def _node(self, value: Value) -> FlowNode:
        node = self._made.get(value) or self._made.get(self._graph.producer(value))
        if node is None:
            raise CannotRun(
                "it passes a value on in a way that hlolint does not know", detail=f"`{value.instruction.name}`"
            )
        return node

    def _leaves(self, value: Value) -> list[FlowNode]:
        shape = value.instruction.shape
        if not shape.is_tuple:
            return [self._node(value)]
        return [self._node(value._replace(path=path)) for path, _ in shape.indexed_leaves()]

    def _read(self, frame: Frame, loop: FlowLoop | None, depth: int) -> None:
        if depth > _DEEPEST or (depth and frame.site is None):
            raise CannotRun("its calls are nested too deeply")
        self.module.link_operands(frame.computation)
        for instruction in frame.computation.instructions:
            opcode, name = instruction.opcode, instruction.info.name
            if name in _PASSING:
                continue
            value = Value(frame, instruction)
            if opcode in _CALLS:
                for result in self._graph.sources(value._replace(path=(1,)) if opcode == "async-start" else value):
                    self._read(result.frame, loop, depth + 1)
            elif opcode == "conditional":
                self._read_branches(value, loop, depth)
            elif opcode == "while":
                self._read_loop(value, loop, depth)
            else:
                self._read_op(value, (name or opcode).removesuffix("-start"), loop)

    def _read_op(self, value: Value, kind: str, loop: FlowLoop | None) -> None:
        frame, instruction, _ = value
        operands: list[FlowNode] = []
        for operand in instruction.operands:
            known = self._made.get((frame, operand, ()))  # type: ignore[call-overload]
            operands += [known] if known and not operand.shape.is_tuple else self._leaves(Value(frame, operand))
        if not instruction.shape.is_tuple and instruction.info.result_index is None:
            node = self._add(value, kind, loop)
            node.operands = [] if node.kind == "nothing" else operands
            return
        paths = [path for path, _ in instruction.shape.indexed_leaves()]
        if (index := instruction.info.result_index) is not None:  # a start also gives its operands, and flags
            paths = [path for path in paths if path[:1] == (index,)]
        is_variadic = len(paths) == len(operands) > 1 and (instruction.has("variadic") or kind == "collective-permute")
        for part, path in enumerate(paths):
            node = self._add(Value(frame, instruction, path), kind, loop)
            node.part = part
            if node.kind != "nothing":
                node.operands = [operands[part]] if is_variadic else operands

    def _read_branches(self, value: Value, loop: FlowLoop | None, depth: int) -> None:
        """Nothing in a branch has an effect, so all of them are computed, and the conditional picks a result."""
        for result in self._graph.sources(value):
            self._read(result.frame, loop, depth + 1)
        for path, _ in value.shape.indexed_leaves():
            leaf = value._replace(path=path)
            operands = [self._node(source) for source in (value.operands[0], *self._graph.sources(leaf))]
            self._add(leaf, "conditional", loop).operands = operands

    def _read_loop(self, value: Value, outer: FlowLoop | None, depth: int) -> None:
        parts = self._graph.loop(value)
        if parts is None:
            raise CannotRun("a loop is not well formed", detail=f"`{value.instruction.name}`")
        loop = FlowLoop(self._add(value, "while", outer))
        self.loops[loop.node] = loop
        for path, _ in value.shape.indexed_leaves():
            initial, state = self._node(parts.initial(path)), parts.state(path)
            if self._graph.producer(parts.next_state(path)) == state:
                self._made[state] = self._made[value._replace(path=path)] = initial
            else:
                loop.carries.append(Carry(loop, initial, self._new(state, "carry", loop)))
        self._read(parts.condition, loop, depth + 1)
        loop.condition, loop.nodes = loop.nodes, []
        self._read(parts.body, loop, depth + 1)
        loop.test = self._node(parts.test)
        for carry in loop.carries:
            carry.following = self._node(parts.next_state(carry.state.path))
            carry.result = self._new(value._replace(path=carry.state.path), "result", outer)
            carry.state.carry = carry.result.carry = carry

    def _drop_unused(self) -> None:
        used = set(walk(self.outputs, sources))
        for loop in self.loops.values():
            loop.carries = [carry for carry in loop.carries if carry.state in used]
        self.loops = {node: loop for node, loop in self.loops.items() if loop.carries}
        used.update(self.loops)
        self.nodes = [node for node in self.nodes if node in used]
        for loop in self.loops.values():
            loop.nodes = [node for node in loop.nodes if node in used]
            loop.condition = [node for node in loop.condition if node in used]
