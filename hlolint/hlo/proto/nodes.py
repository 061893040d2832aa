"""Modules and instructions that keep their message, and read it on first use."""

from functools import cached_property
from sys import intern
from typing import Any

from hlolint.hlo.errors import HloError, check_device_count
from hlolint.hlo.ir import Computation, Instruction, Module, Placement, Values
from hlolint.hlo.proto import spelling, values
from hlolint.hlo.proto.schema import HLO, unknown_fields
from hlolint.hlo.shape import Shape
from hlolint.hlo.sharding_text import parse_sharding
from hlolint.hlo.source import Metadata, StackFrames
from hlolint.hlo.syntax import quote
from hlolint.hlo.wire import module_bytes

_LOCAL_ID = 0xFFFFFFFF  # newer ids have the computation's id above these bits, but not in every reference
_HEAD_KEYS = ("channel_id", "index", "custom_call_target", "sharding", "frontend_attributes")
_CALLEE_KEYS = {
    "while": ("body", "condition"),
    "select-and-scatter": ("select", "scatter"),
    "fusion": ("calls",),
    "async-start": ("calls",),
}


class ProtoComputation(Computation):
    __slots__ = ("_positions",)

    def __init__(self, message: Any, module: Module, schedule: Any) -> None:
        super().__init__(message.name, module)
        heads = message.instructions[:]  # protobuf makes a slice several times faster than it iterates
        if not heads:
            raise HloError(f"computation `{self.name}` has no instructions")
        if order := [number & _LOCAL_ID for number in schedule[:]]:
            by_id = {head.id & _LOCAL_ID: head for head in heads}
            if sorted(order) == sorted(by_id) and order != list(by_id):
                heads = [by_id[number] for number in order]
        self.instructions = [ProtoInstruction(self, head) for head in heads]
        self._positions: dict[int, int] | None = None
        root_id = message.root_id & _LOCAL_ID
        root = -1 if heads[-1].id & _LOCAL_ID == root_id else self._find_positions().get(root_id)
        if root is None:
            raise HloError(f"computation `{self.name}` has no root")
        self.root = self.instructions[root]

    def _find_positions(self) -> dict[int, int]:
        listed: list[ProtoInstruction] = self.instructions  # type: ignore[assignment]
        self._positions = {op.head.id & _LOCAL_ID: position for position, op in enumerate(listed)}
        return self._positions

    def resolve(self, ids: Any, user: "ProtoInstruction") -> tuple[Instruction, ...]:
        positions, instructions = self._positions or self._find_positions(), self.instructions
        own = positions[user.head.id & _LOCAL_ID]
        found = [positions.get(number & _LOCAL_ID, own) for number in ids[:]]
        if found and max(found) >= own:
            raise user.error("an operand is not defined before its use")
        return tuple([instructions[position] for position in found])


class ProtoInstruction(Instruction):
    __slots__ = ("head",)

    computation: ProtoComputation

    def __init__(self, computation: ProtoComputation, head: Any) -> None:
        self.computation = computation
        self.head = head
        self.name = head.name
        self.opcode = intern(head.opcode)
        self.line = self._shape = self._operands = self._callees = self._attributes = self._target = None

    @property
    def _proto_module(self) -> "ProtoModule":
        return self.computation.module  # type: ignore[return-value]

    def _read_shape(self) -> Shape:
        return values.read_shape(self.head.shape)

    def _read_operands(self) -> tuple[Instruction, ...]:
        return self.computation.resolve(self.head.operand_ids, self)

    def _read_callees(self) -> tuple[Computation, ...]:
        if self.opcode in ("async-update", "async-done"):
            return ()  # older protos repeat the start's callee here; text does not
        known = self._proto_module.computations_by_id
        callees = tuple([known.get(number, self.computation) for number in self.head.callee_ids[:]])
        for callee in callees:
            if callee.index >= self.computation.index:
                raise self.error("a called computation is not defined before its use")
        return callees

    def _body(self) -> Any:
        return HLO.parse("Instruction", self.head.SerializeToString())

    def attribute(self, key: str) -> str | None:
        if key not in _HEAD_KEYS:
            return self.attributes.get(key)
        value = getattr(self.head, key)
        if key == "sharding":
            return self._located(spelling.spell_sharding, value) if self.head.HasField(key) else None
        if key == "index":
            return str(value) if self.opcode == "get-tuple-element" else None
        if not value or (key == "channel_id" and value < 0 and not self.has("transfer")):
            return None
        if key == "frontend_attributes":
            return self._located(spelling.spell_frontend_attributes, value)
        return str(value) if key == "channel_id" else quote(value)

    def _read_attributes(self) -> dict[str, str]:
        body = self._body()
        found = {key: self.attribute(key) for key in _HEAD_KEYS[:3]}
        found.update(spelling.spell_attributes(self.opcode, body))
        if self.opcode.startswith("collective-permute") and body.dynamic_slice_sizes and len(self.operands) == 4:
            del found["dynamic_slice_sizes"]
            found["slice_sizes"] = spelling.spell_permuted_slices(body.dynamic_slice_sizes, self.operands[2].shape)
        names = [f"%{callee.name}" for callee in self.callees]
        if names and self.opcode in ("conditional", "custom-call"):
            found["branch_computations" if self.opcode == "conditional" else "called_computations"] = (
                f"{{{', '.join(names)}}}"
            )
        else:
            found.update(zip(_CALLEE_KEYS.get(self.opcode, ("to_apply",)), names, strict=False))
        found.update({key: self.attribute(key) for key in _HEAD_KEYS[3:]})
        if body.control_ids:
            earlier = self.computation.resolve(body.control_ids, self)
            found["control-predecessors"] = "{" + ", ".join(f"%{instruction.name}" for instruction in earlier) + "}"
        config = body.backend_config or body.payload.value
        payloads = self._proto_module.message.payloads
        if body.payload.HasField("index") and 0 <= body.payload.index < len(payloads):
            config = payloads[body.payload.index]
        if config:
            found["backend_config"] = values.decode(config) if config.startswith(b"{") else quote(values.decode(config))
        return {key: value for key, value in found.items() if value is not None}

    @property
    def unknown_fields(self) -> list[str]:
        return list(unknown_fields(self._located(self._body)))

    def _read_literal(self) -> Values | None:
        body = self._body()
        return values.read_literal(body.literal) if body.HasField("literal") else None

    @property
    def metadata(self) -> Metadata:
        return self._located(values.read_metadata, self.head.metadata)

    @property
    def parameter_number(self) -> int:
        return int(self.head.parameter_number)

    @property
    def text(self) -> str:
        inside = ", ".join(f"%{operand.name}" for operand in self.operands)
        if self.opcode == "parameter":
            inside = str(self.parameter_number)
        elif self.opcode == "constant":
            elements = self.literal if self.shape.is_array and self.shape.size <= 10 else None
            inside = "{...}" if elements is None else ", ".join(str(element).lower() for element in elements)
            inside = f"{{{inside}}}" if elements is not None and self.shape.rank else inside
        attributes = "".join(f", {key}={value}" for key, value in self.attributes.items())
        root = "ROOT " if self is self.computation.root else ""
        return f"{root}%{self.name} = {self.shape.spell(layout=True)} {self.opcode}({inside}){attributes}"


class ProtoModule(Module):
    format = "proto"

    def __init__(self, message: Any, file: str) -> None:
        super().__init__(message.name)
        self.message = message
        self.file = file
        self.attributes = dict(spelling.spell_header(message))
        self.computations_by_id: dict[int, Computation] = {}
        schedules = {sequence.computation_id: sequence.instructions.ids for sequence in message.schedule.sequences}
        for described in message.computations[:]:
            computation = ProtoComputation(described, self, schedules.get(described.id, ()))
            self.computations_by_id[described.id] = computation
            self.add(computation)
        if message.entry_id not in self.computations_by_id:
            raise HloError("the proto has no entry computation")
        self.entry = self.computations_by_id[message.entry_id]

    @cached_property
    def placement(self) -> Placement:
        return self._located(_placement, self.message)

    @cached_property
    def frames(self) -> StackFrames:
        return self._located(values.read_frames, self.message.frames)

    @property
    def has_wide_ids(self) -> bool:
        """Whether instruction ids carry their computation's id, as they do by jax 0.10.2."""
        roots = (computation.root for computation in self.computations)
        return any(isinstance(root, ProtoInstruction) and root.head.id > _LOCAL_ID for root in roots)

    def with_attribute(self, key: str) -> list[Instruction]:
        every: list[ProtoInstruction] = [i for home in self.computations for i in home.instructions]  # type: ignore[misc]
        if key == "sharding":
            return [instruction for instruction in every if instruction.head.HasField(key)]
        if key in _HEAD_KEYS and key != "index":
            every = [instruction for instruction in every if getattr(instruction.head, key)]
        return [instruction for instruction in every if instruction.attribute(key) is not None]


def _assignment(message: Any) -> tuple[tuple[int, ...], ...] | None:
    rows = tuple(tuple(partition.ids) for partition in message.partitions)
    check_device_count(sum(map(len, rows)))
    return rows if rows and len(set(map(len, rows))) == 1 and rows[0] else None


def _placement(message: Any) -> Placement:
    return Placement(
        _assignment(message.assignment),
        tuple(parse_sharding(spelling.spell_sharding(data)) for data in message.parameter_shardings),
        parse_sharding(spelling.spell_sharding(message.output_sharding))
        if message.HasField("output_sharding")
        else None,
    )


def read_module(data: bytes, *, file: str = "") -> ProtoModule:
    """From an HloModuleProto, or from the HloProto or snapshot around one."""
    return ProtoModule(HLO.parse("Module", module_bytes(data)), file)


def read_placement(data: bytes) -> tuple[str, Placement]:
    """The entry's name and the placement, without reading the computations."""
    message = HLO.parse("Placement", module_bytes(data))
    return message.entry_name, _placement(message)


def read_compile_options_dump_limit(data: bytes) -> int:
    return int(HLO.parse("CompileOptions", data).build.debug_options.xla_dump_max_hlo_modules)


def read_compile_options_assignment(data: bytes) -> tuple[tuple[int, ...], ...] | None:
    return _assignment(HLO.parse("CompileOptions", data).build.assignment)
