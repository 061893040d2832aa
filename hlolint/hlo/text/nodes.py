"""Modules and instructions that keep their text, and read it on first use."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from operator import itemgetter

from hlolint.hlo.attributes import CALLEE_KEYS
from hlolint.hlo.errors import HloError
from hlolint.hlo.ir import Computation, Instruction, Module, Placement, Values
from hlolint.hlo.ops import WITHOUT_CALLEES
from hlolint.hlo.shape import Shape, parse_shape
from hlolint.hlo.source import NO_FRAMES, NO_METADATA, Metadata, Source, StackFrames
from hlolint.hlo.syntax import NAME, STRING, end_of_brackets, integers, read_attributes, strip_comments, unquote
from hlolint.hlo.text.literals import parse_literal
from hlolint.patterns import deferred

_METADATA_FIELD = deferred(rf"(\w+)\s*=\s*({STRING}|\d{{1,18}})")
_PLAIN_METADATA = deferred(r', metadata=(\{[\w= ]*(?:"[^"\\]*"[\w= ]*)*\})')
_USUAL_METADATA = deferred(r'\{op_name="([^"\\]*)"(?: stack_frame_id=([0-9]{1,18}))?\}')
_PLAIN_CALLEE = deferred(rf", (?:calls|to_apply)=%?({NAME})")
_PLAIN_VALUE = deferred(
    r'(?:[-.0-9A-Z_a-z]+|"[^"\\]*"|\{[^{}"/]*(?:\{[^{}"/]*\}[^{}"/]*)*\}|[\[0-9,\]]+<=[^ ]*[\])])(?=, |$)'
)
_INDEX_COMMENT = deferred(r"/\*index=\d+\*/")
_PRINTED_OPERANDS = deferred(r"%?[-.#0-9A-Z_a-z]+(?:, %?[-.#0-9A-Z_a-z]+)*")
_OPERAND_NAME = deferred(r"(?:^|[\s,%])([\w.\-#]+)\s*(?=,|$)")
_BRACKETED = deferred(r"\[[^\[\]]*\]|\{[^{}]*\}")


class TextInstruction(Instruction):
    """`{prefix}{name} = {shape_text} {opcode}({tail}`, where the tail holds the operands, `)` and the attributes."""

    __slots__ = ("_metadata", "prefix", "shape_text", "tail")

    _metadata: Metadata | None

    def __init__(
        self, computation: Computation, line: int, prefix: str, name: str, shape_text: str, opcode: str, tail: str
    ) -> None:
        self.computation = computation
        self.line = line
        self.prefix = prefix
        self.name = name
        self.shape_text = shape_text
        self.opcode = opcode
        self.tail = tail
        self._shape = self._operands = self._callees = self._attributes = self._metadata = self._target = None

    @property
    def text(self) -> str:
        shape = f"{self.shape_text} " if self.shape_text else ""
        return f"{self.prefix}{self.name} = {shape}{self.opcode}({self.tail}"

    def _read_shape(self) -> Shape:
        return parse_shape(self.shape_text)

    def split_tail(self) -> tuple[str, str]:
        """(operands, attributes)."""
        inside, closer, rest = self.tail.partition(")")
        if "(" in inside or not closer or ("/" in inside and "/" in _INDEX_COMMENT.sub("", inside)):
            end = self._located(end_of_brackets, "(" + self.tail, 0) - 1
            return self.tail[: end - 1], self.tail[end:]
        return inside, rest

    def operand_names(self) -> list[str]:
        listed = self.split_tail()[0]
        if _PRINTED_OPERANDS.fullmatch(plain := _INDEX_COMMENT.sub("", listed) if "/" in listed else listed):
            return plain.replace("%", "").split(", ")
        listed = strip_comments(listed)
        if "[" in listed:  # each operand has its shape in front
            listed = _BRACKETED.sub("[]", listed)
        return _OPERAND_NAME.findall(listed)

    def _read_operands(self) -> tuple[Instruction, ...]:
        if self.opcode in ("parameter", "constant"):
            return ()
        known = self.computation.by_name
        operands: tuple[Instruction, ...]
        names = self.tail.partition(")")[0].replace("%", "")
        try:
            operands = (known[names],) if names in known else itemgetter(*names.split(", "))(known)
        except KeyError:
            try:
                operands = tuple(map(known.__getitem__, self.operand_names()))
            except KeyError as missing:
                raise self.error(f"operand `{missing.args[0]}` is not defined") from None
        line = self.line
        for operand in operands:
            if operand.line >= line:  # type: ignore[operator]
                raise self.error(f"operand `{operand.name}` is used before it is defined")
        return operands

    def _read_attributes(self) -> dict[str, str]:
        return read_attributes(self.split_tail()[1])

    def attribute(self, key: str) -> str | None:
        if self._attributes is not None:
            return self._attributes.get(key)
        if key not in self.tail:
            return None
        before, is_found, rest = self.tail.partition(f", {key}=")
        if not is_found:
            return None
        # With no quote before it, the key is not inside a string.
        if '"' not in before and (value := _PLAIN_VALUE.match(rest)):
            return value[0]
        return self.attributes.get(key)

    def _read_callees(self) -> tuple[Computation, ...]:
        callees = self.named_callees()
        for callee in callees:
            if 0 <= self.computation.index <= callee.index:
                raise self.error(f"computation `{callee.name}` is not defined before its use")
        return callees

    def named_callees(self) -> tuple[Computation, ...]:
        if self._callees is not None:
            return self._callees
        if self._attributes is None and (plain := _PLAIN_CALLEE.search(self.tail.partition('"')[0])):
            return (self._callee_named(plain[1]),)
        listed = (self.attributes.get(key, "") for key in CALLEE_KEYS)
        return tuple(self._callee_named(name) for text in listed for name in re.findall(NAME, strip_comments(text)))

    def _callee_named(self, name: str) -> Computation:
        callee = self.module.computations_by_name.get(name)
        if callee is None:
            raise self.error(f"computation `{name}` is not defined")
        return callee

    @property
    def tuple_index(self) -> int:
        index = self.tail.partition("), index=")[2].partition(",")[0]
        is_plain = index.isdecimal() and len(index) < 10 and self.opcode == "get-tuple-element"
        return int(index) if is_plain and self._attributes is None else super().tuple_index

    @property
    def _text_module(self) -> "TextModule":
        return self.computation.module  # type: ignore[return-value]

    @property
    def parameter_number(self) -> int:
        number = self.tail.partition(")")[0]
        numbers = (int(number),) if number.isdecimal() and len(number) < 10 else integers(number)
        if len(numbers) != 1:
            raise self.error("a parameter needs its number")
        return numbers[0]

    def _read_literal(self) -> Values | None:
        values = parse_literal(self.split_tail()[0], self.shape)
        if values is None and (twin := self._twin()):
            return twin.literal
        return values

    @property
    def metadata(self) -> Metadata:
        metadata = self._metadata
        if metadata is None:
            metadata = self._metadata = self._read_metadata()
        return metadata

    def _read_metadata(self) -> Metadata:
        if "metadata" not in self.tail:
            return NO_METADATA
        start = self.tail.find(", metadata={")
        # With no quote before it, the key is not inside a string.
        if start >= 0 and self.tail.find('"', 0, start) < 0 and (plain := _PLAIN_METADATA.match(self.tail, start)):
            return _parse_metadata(plain[1])
        text = self.attribute("metadata")
        return _parse_metadata(text) if text else NO_METADATA

    def full_frame_id(self) -> int:
        # Up to jax 0.6.2, text has one frame and the proto has them all.
        twin = self._twin() if self.metadata.source and not self.metadata.frame_id else None
        return (twin or self).metadata.frame_id

    def _twin(self) -> Instruction | None:
        """The same instruction in the proto beside the text."""
        twin = self._text_module.twin
        computation = twin.computations_by_name.get(self.computation.name) if twin else None
        found = computation.by_name.get(self.name) if computation else None
        return found if found and found.opcode == self.opcode and found.shape == self.shape else None


@lru_cache(maxsize=1024)
def _parse_metadata(text: str) -> Metadata:
    if usual := _USUAL_METADATA.fullmatch(text):
        return Metadata(usual[1], None, int(usual[2] or 0))
    fields = dict(_METADATA_FIELD.findall(text))
    file, line, frame = (
        unquote(fields.get("source_file", "")),
        fields.get("source_line", ""),
        fields.get("stack_frame_id", ""),
    )
    source = Source(file, int(line)) if file and line.isdecimal() and int(line) else None
    return Metadata(unquote(fields.get("op_name", "")), source, int(frame) if frame.isdecimal() else 0)


class TextModule(Module):
    format = "text"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tables = ""
        """The stack-frame tables, unread."""
        self.load_twin: Callable[[], Module | None] = lambda: None
        """Reads the proto of the same stage, which has what text leaves out."""
        self.load_placement: Callable[[], Placement] = Placement
        self._linked: set[Computation] = set()

    @cached_property
    def twin(self) -> Module | None:
        return self.load_twin()

    @cached_property
    def placement(self) -> Placement:
        return self.load_placement()

    @property
    def has_short_names(self) -> bool:
        root = self.entry.root
        return isinstance(root, TextInstruction) and "%" not in root.prefix

    @cached_property
    def frames(self) -> StackFrames:
        if not self.tables:
            return NO_FRAMES
        names, _, rows = self.tables.rpartition("FileLocations")
        files, functions = (
            {int(number): unquote(name) for number, name in re.findall(rf"(\d{{1,9}})\s+({STRING})", table)}
            for table in names.partition("FunctionNames")[::2]
        )
        of_locations, _, of_frames = rows.partition("StackFrames")
        row = r"\s(\d{{1,9}})\s*\{{\s*{}=(\d{{1,9}})[^{{}}]*?\b{}=(\d{{1,9}})[^{{}}]*"
        locations = re.findall(row.format("file_name_id", "line"), of_locations)
        frames = re.findall(row.format("file_location_id", "parent_frame_id"), of_frames)
        detail = r"\s(\d{1,9})\s*\{[^{}]*?function_name_id=(\d{1,9})(?:[^{}]*?\bcolumn=(\d{1,9}))?[^{}]*"
        details = re.findall(detail, of_locations)
        return StackFrames(
            files,
            {int(number): (int(file), int(line)) for number, file, line in locations},
            # XLA prints a parent's id plus one.
            {int(number): (int(location), int(parent) - 1) for number, location, parent in frames},
            functions,
            {int(number): (int(function), int(column or 0)) for number, function, column in details},
        )

    def full_frames(self) -> StackFrames:
        return self.twin.frames if not self.tables and self.twin else self.frames

    def link(self) -> None:
        """Finds all operands and callees now, so that a missing one is reported."""
        for computation in self.computations:
            self.link_operands(computation)
            for op in computation.instructions:
                if op.opcode not in WITHOUT_CALLEES and op._callees is None:
                    op._callees = op._read_callees()

    def link_operands(self, computation: Computation) -> None:
        if computation in self._linked:
            return
        listed: list[TextInstruction] = computation.instructions  # type: ignore[assignment]
        earlier: dict[str, Instruction] = {}
        for op in listed:
            if op._operands is None:
                if op.opcode in ("parameter", "constant"):
                    op._operands = ()
                elif (names := op.tail.partition(")")[0].replace("%", "")) in earlier:
                    op._operands = (earlier[names],)
                else:
                    try:
                        op._operands = itemgetter(*names.split(", "))(earlier)
                    except KeyError:
                        op._operands = op._read_operands()
            earlier[op.name] = op
        computation._by_name = earlier
        self._linked.add(computation)

    @cached_property
    def has_metadata(self) -> bool:
        listed: Iterator[TextInstruction] = self.instructions()  # type: ignore[assignment]
        return any("metadata=" in instruction.tail for instruction in listed)

    def with_attribute(self, key: str) -> list[Instruction]:
        found = [i for home in self.computations for i in home.instructions if key in i.tail]  # type: ignore[attr-defined]
        return [instruction for instruction in found if instruction.attribute(key) is not None]


def check(instruction: Instruction) -> None:
    """Reads now what is otherwise read on first use, so that a fault in it is reported."""
    try:
        _ = instruction.shape, instruction.operands, instruction.attributes, instruction.sharding
        if instruction.opcode == "parameter":
            _ = instruction.parameter_number
        elif "replica_groups" in instruction.attributes:
            _ = instruction.replica_groups
    except HloError as error:
        raise instruction.error(error) from None
