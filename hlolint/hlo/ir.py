"""Modules, computations and instructions.

A reader fills in names and opcodes. All else is read on first use, through the `_read_*` methods of its subclasses.
Operands come before their users and callees before their callers, so a walk in order needs no recursion.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from hlolint.hlo import attributes as values
from hlolint.hlo.devices import Mesh
from hlolint.hlo.errors import HloError, check_device_count
from hlolint.hlo.groups import DeviceGroups, parse_groups, parse_id_lists
from hlolint.hlo.ops import OPCODES, UNKNOWN_OP, WITHOUT_CALLEES, OpInfo, Trait, having, target_info
from hlolint.hlo.shape import Shape
from hlolint.hlo.sharding import Sharding
from hlolint.hlo.sharding_text import parse_sharding, parse_shardy_meshes, parse_shardy_shardings
from hlolint.hlo.source import NO_FRAMES, NO_METADATA, Metadata, Source, StackFrames
from hlolint.hlo.syntax import integers, read_dictionary, unquote

T = TypeVar("T")
Values = list[Any]
"""A constant's elements in row-major order. For a tuple, one such list for each element."""


class Instruction:
    __slots__ = ("_attributes", "_callees", "_operands", "_shape", "_target", "computation", "line", "name", "opcode")

    name: str
    opcode: str
    computation: "Computation"
    line: int | None
    _shape: Shape | None
    _operands: tuple["Instruction", ...] | None
    _callees: tuple["Computation", ...] | None
    _attributes: dict[str, str] | None
    _target: str | None

    def _read_shape(self) -> Shape:
        raise NotImplementedError

    def _read_operands(self) -> tuple["Instruction", ...]:
        raise NotImplementedError

    def _read_callees(self) -> tuple["Computation", ...]:
        raise NotImplementedError

    def _read_attributes(self) -> dict[str, str]:
        raise NotImplementedError

    def _read_literal(self) -> Values | None:
        raise NotImplementedError

    @property
    def metadata(self) -> Metadata:
        raise NotImplementedError

    @property
    def parameter_number(self) -> int:
        raise NotImplementedError

    @property
    def text(self) -> str:
        """As the dump has it, or as XLA would print it."""
        raise NotImplementedError

    def error(self, cause: HloError | str) -> HloError:
        """The error, located at this instruction."""
        error = HloError(cause) if isinstance(cause, str) else cause
        if error.file is None:
            error.file, error.line = self.module.file, self.line
            if self.line is None:
                error.message = f"instruction `{self.name}`: {error.message}"
        return error

    def _located(self, read: Callable[..., T], *arguments: object) -> T:
        try:
            return read(*arguments)
        except HloError as error:
            raise self.error(error) from None

    @property
    def module(self) -> "Module":
        return self.computation.module

    @property
    def shape(self) -> Shape:
        shape = self._shape
        if shape is None:
            try:
                shape = self._shape = self._read_shape()
            except HloError as error:
                raise self.error(error) from None
        return shape

    @property
    def operands(self) -> tuple["Instruction", ...]:
        operands = self._operands
        if operands is None:
            operands = self._operands = self._read_operands()
        return operands

    @property
    def users(self) -> list["Instruction"]:
        return self.computation.users_of(self)

    @property
    def callees(self) -> tuple["Computation", ...]:
        """A `while` has (body, condition); a `conditional` has its branches, true first."""
        callees = self._callees
        if callees is None:
            callees = self._callees = () if self.opcode in WITHOUT_CALLEES else self._read_callees()
        return callees

    @property
    def attributes(self) -> dict[str, str]:
        """Every attribute as HLO text spells it, unknown ones included."""
        attributes = self._attributes
        if attributes is None:
            attributes = self._attributes = self._located(self._read_attributes)
        return attributes

    @property
    def unknown_fields(self) -> list[str]:
        """The numbers of a proto's fields that `attributes` lacks, since only a later XLA knows their names."""
        return []

    def attribute(self, key: str) -> str | None:
        """Quicker than `attributes` when most instructions lack the key."""
        return self.attributes.get(key)

    def integers(self, key: str) -> tuple[int, ...]:
        return integers(self.attribute(key) or "")

    def integer(self, key: str) -> int | None:
        numbers = self.integers(key)
        return numbers[0] if numbers else None

    def flag(self, key: str) -> bool:
        return self.attribute(key) == "true"

    def string(self, key: str) -> str:
        return unquote(self.attribute(key) or "")

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.integers("dimensions")

    @property
    def tuple_index(self) -> int:
        return self.integer("index") or 0

    @property
    def channel_id(self) -> int | None:
        return self.integer("channel_id")

    @property
    def target(self) -> str:
        """A custom call's target; empty for other ops."""
        if self.opcode != "custom-call":
            return ""
        target = self._target
        if target is None:
            target = self._target = self.string("custom_call_target")
        return target

    @property
    def info(self) -> OpInfo:
        """Its row in the table of ops."""
        opcode = self.opcode
        return target_info(self.target) if opcode == "custom-call" else OPCODES.get(opcode, UNKNOWN_OP)

    def has(self, trait: Trait) -> bool:
        opcode = self.opcode
        return trait in (self.info if opcode == "custom-call" else OPCODES.get(opcode, UNKNOWN_OP)).traits

    @property
    def gives_new_data(self) -> bool:
        """Whether equal operands can give it different results. That cannot be ruled out for an unknown op."""
        if self.opcode == "custom-call":
            return self.flag("custom_call_has_side_effect") and not self.target.startswith("xla.sdy.")
        return self.has("new-data") or self.info is UNKNOWN_OP

    @property
    def window(self) -> tuple[values.WindowDimension, ...]:
        return self._located(values.parse_window, self.attribute("window") or "")

    @property
    def padding(self) -> tuple[tuple[int, int, int], ...]:
        return self._located(values.parse_padding, self.attribute("padding") or "")

    @property
    def slice_bounds(self) -> tuple[tuple[int, int, int], ...]:
        return self._located(values.parse_slice, self.attribute("slice") or "")

    @property
    def replica_groups(self) -> DeviceGroups:
        """As written: what the numbers mean depends on the group mode, and no groups means everyone."""
        return self._located(parse_groups, self.attribute("replica_groups") or "{}")

    @property
    def source_target_pairs(self) -> tuple[tuple[int, ...], ...]:
        pairs = self._located(parse_id_lists, self.attribute("source_target_pairs") or "{}")
        if any(len(pair) != 2 for pair in pairs):
            raise self.error("each of `source_target_pairs` needs two ids")
        return pairs

    @property
    def sharding(self) -> Sharding | None:
        """The `sharding=` attribute. None means undecided, not replicated."""
        text = self.attribute("sharding")
        return None if text is None else self._located(parse_sharding, text)

    @property
    def frontend_attributes(self) -> dict[str, str]:
        text = self.attribute("frontend_attributes")
        if not text:
            return {}
        read = self.module.dictionaries
        if text not in read:
            read[text] = self._located(read_dictionary, text)
        return read[text].copy()

    def shardy_shardings(self, key: str = "xla.sdy.sharding") -> tuple[Sharding, ...]:
        """The shardings that Shardy keeps in a frontend attribute, one for each value."""
        text = self.frontend_attributes.get(key)
        return self._located(self.module.shardy_shardings, text) if text else ()

    @property
    def literal(self) -> Values | None:
        """A constant's elements. None where the text leaves them out and no proto lies beside it."""
        return self._located(self._read_literal) if self.opcode == "constant" else None

    @property
    def op_name(self) -> str:
        return self.metadata.op_name

    @property
    def stack(self) -> list[Source]:
        """The Python frames that made it, innermost first, libraries included."""
        metadata = self.metadata
        stack = self.module.stack_at(metadata.frame_id) if metadata.frame_id else []
        return stack or ([metadata.source] if metadata.source else [])

    def full_stack(self) -> list[Source]:
        """Like `stack`, but may read the proto beside the text for more frames."""
        frame_id = self.full_frame_id()
        return (self.module.stack_at(frame_id, is_full=True) if frame_id else []) or self.stack

    def full_frame_id(self) -> int:
        """Its place in the module's `full_frames()`."""
        return self.metadata.frame_id

    def __repr__(self) -> str:
        return f"<{self.opcode} {self.name}>"


class Computation:
    __slots__ = ("_by_name", "_parameters", "_users", "index", "instructions", "module", "name", "root")

    root: Instruction

    def __init__(self, name: str, module: "Module") -> None:
        self.name = name
        self.module = module
        self.index = -1
        """Its place in `module.computations`."""
        self.instructions: list[Instruction] = []
        """In execution order if the module is scheduled."""
        self._by_name: dict[str, Instruction] | None = None
        self._parameters: list[Instruction] | None = None
        self._users: dict[Instruction, list[Instruction]] | None = None

    @property
    def by_name(self) -> dict[str, Instruction]:
        if self._by_name is None:
            self._by_name = {instruction.name: instruction for instruction in self.instructions}
        return self._by_name

    @property
    def parameters(self) -> list[Instruction]:
        if self._parameters is None:
            found = [instruction for instruction in self.instructions if instruction.opcode == "parameter"]
            self._parameters = sorted(found, key=lambda parameter: parameter.parameter_number)
        return self._parameters

    @property
    def callers(self) -> list[Instruction]:
        return self.module.callers_of(self)

    def users_of(self, instruction: Instruction) -> list[Instruction]:
        if self._users is None:
            self.module.link_operands(self)
            users: dict[Instruction, list[Instruction]] = {}
            for user in self.instructions:
                for operand in user.operands:
                    if operand not in users:
                        users[operand] = [user]
                    elif users[operand][-1] is not user:
                        users[operand].append(user)
            self._users = users
        return self._users.get(instruction, [])

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


class Placement(NamedTuple):
    """What only a proto says about where a module runs."""

    device_assignment: tuple[tuple[int, ...], ...] | None = None
    """The device of [partition][replica]."""
    parameter_shardings: tuple[Sharding, ...] = ()
    output_sharding: Sharding | None = None


class Module(ABC):
    format: Literal["text", "proto"]
    entry: Computation

    def __init__(self, name: str) -> None:
        self.name = name
        self.attributes: dict[str, str] = {}
        """The header's attributes, as HLO text spells them."""
        self.computations: list[Computation] = []
        self.computations_by_name: dict[str, Computation] = {}
        self.line: int | None = None
        self.file = ""
        self.stage = ""
        self.is_partitioned = False
        """Whether the partitioner is behind it, so that all its shapes are one device's."""
        self.has_header = True
        """False for text without its `HloModule` line, which states device counts, donations and more."""
        self.is_fragment = False
        """Whether it is only a part of a module, so that nothing follows from what it lacks."""
        self.compiled_from: Module | None = None
        """The compiler's input, for a later stage of a program that has one."""
        self.facts: dict[object, Any] = {}
        """Where analyses keep their results, so that they are released with the module."""
        self.dictionaries: dict[str, dict[str, str]] = {}
        """Frontend attributes by their text. Those of a `shard_map` are long, and are read for each of its arrays."""
        self._found: dict[tuple[str, ...], list[Instruction]] = {}
        self._stacks: dict[tuple[int, bool], list[Source]] = {}
        self._shardy: dict[str, tuple[Sharding, ...]] = {}

    def add(self, computation: Computation) -> None:
        computation.index = len(self.computations)
        self.computations.append(computation)
        self.computations_by_name[computation.name] = computation

    @property
    @abstractmethod
    def placement(self) -> Placement: ...

    def link_operands(self, computation: Computation) -> None:  # noqa: B027
        """Finds all its operands now, where a reader can do that faster in bulk."""

    @cached_property
    def frames(self) -> StackFrames:
        return NO_FRAMES

    def full_frames(self) -> StackFrames:
        """Like `frames`, but may read the proto beside the text."""
        return self.frames

    def stack_at(self, frame_id: int, *, is_full: bool = False) -> list[Source]:
        """From `frames`, or from `full_frames()`. Many instructions share a stack, so each is read once."""
        frames = self.full_frames() if is_full else self.frames
        key = frame_id, frames is self.frames
        if key not in self._stacks:
            self._stacks[key] = frames.stack(frame_id)
        return self._stacks[key].copy()

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations:
            yield from computation.instructions

    @property
    def instruction_count(self) -> int:
        return sum([len(computation.instructions) for computation in self.computations])

    @cached_property
    def by_opcode(self) -> dict[str, list[Instruction]]:
        index: dict[str, list[Instruction]] = {}
        for computation in self.computations:
            for instruction in computation.instructions:
                try:
                    index[instruction.opcode].append(instruction)
                except KeyError:
                    index[instruction.opcode] = [instruction]
        return index

    def find(self, *opcodes: str) -> list[Instruction]:
        """The instructions with any of these opcodes, in the module's order."""
        by_opcode = self.by_opcode
        present = tuple(sorted(by_opcode.keys() & opcodes))
        if len(present) <= 1:
            return by_opcode[present[0]].copy() if present else []
        if present not in self._found:
            homes = sorted({instruction.computation.index for opcode in present for instruction in by_opcode[opcode]})
            wanted = set(present)
            self._found[present] = [i for n in homes for i in self.computations[n].instructions if i.opcode in wanted]
        return self._found[present].copy()

    def reorder(self, computations: list[Computation]) -> None:
        self.computations = computations
        for index, computation in enumerate(computations):
            computation.index = index
        vars(self).pop("by_opcode", None)
        self._found.clear()

    @cached_property
    def has_metadata(self) -> bool:
        return any(instruction.metadata != NO_METADATA for instruction in self.instructions())

    @property
    def unknown_opcodes(self) -> set[str]:
        return self.by_opcode.keys() - OPCODES.keys()

    def calls_having(self, *traits: Trait) -> list[Instruction]:
        """The custom calls whose targets have any of these traits."""
        names = having(*traits)
        return [call for call in self.find("custom-call") if call.info.name in names]

    @abstractmethod
    def with_attribute(self, key: str) -> list[Instruction]:
        """The instructions that have this attribute, found without reading the others."""

    def callers_of(self, computation: Computation) -> list[Instruction]:
        if computation is self.entry:
            return []
        # Most questions are about loop bodies and calls, which avoids reading thousands of fusions and reducers.
        return (
            self._callers("while", "conditional", "call", "async-start").get(computation)
            or self._callers("fusion").get(computation)
            or self._callers(*(opcode for opcode in self.by_opcode if opcode not in WITHOUT_CALLEES)).get(computation)
            or []
        )

    def _callers(self, *opcodes: str) -> dict[Computation, list[Instruction]]:
        if opcodes not in self.facts:
            callers: dict[Computation, list[Instruction]] = {}
            for instruction in self.find(*opcodes):
                for callee in dict.fromkeys(instruction.callees):
                    callers.setdefault(callee, []).append(instruction)
            self.facts[opcodes] = callers
        return self.facts[opcodes]  # type: ignore[no-any-return]

    def _located(self, read: Callable[..., T], *arguments: object) -> T:
        try:
            return read(*arguments)
        except HloError as error:
            error.file, error.line = self.file, self.line
            raise

    def declared_count(self, key: Literal["num_partitions", "replica_count"]) -> int | None:
        """None where the module does not say. `graph.devices` then works it out."""
        numbers = integers(self.attributes.get(key, ""))
        return self._located(check_device_count, max(numbers[0], 1)) if numbers else None

    @property
    def is_scheduled(self) -> bool:
        return self.attributes.get("is_scheduled") == "true"

    @cached_property
    def aliases(self) -> tuple[values.Alias, ...]:
        return values.parse_aliases(self.attributes.get("input_output_alias", ""))

    @cached_property
    def donors(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """(parameter, index in it) of the buffers that are donated but not yet paired with an output."""
        return values.parse_donors(self.attributes.get("buffer_donor", ""))

    @cached_property
    def frontend_attributes(self) -> dict[str, str]:
        return self._located(read_dictionary, self.attributes.get("frontend_attributes", "{}"))

    @cached_property
    def shardy_meshes(self) -> dict[str, Mesh]:
        return self._located(parse_shardy_meshes, self.frontend_attributes.get("xla.sdy.meshes", ""))

    def shardy_shardings(self, text: str) -> tuple[Sharding, ...]:
        if text not in self._shardy:
            self._shardy[text] = parse_shardy_shardings(text, self.shardy_meshes)
        return self._shardy[text]

    def __repr__(self) -> str:
        return f"<module {self.name}>"
