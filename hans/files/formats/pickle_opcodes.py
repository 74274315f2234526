"""Reads a pickle's opcodes into inert records. Nothing that the pickle names is imported or called."""

import pickletools
from dataclasses import dataclass, field
from typing import Any

from hans.core.limits import MAX_PICKLE_NAME, MAX_PICKLE_OPCODES
from hans.files.formats._meters import PickleMeter
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.problems import NotUnderstood, PastLimit


@dataclass(frozen=True)
class Global:
    module: str
    name: str


@dataclass(eq=False, slots=True)
class Node:
    """A container, or the object that calling `maker` with `arguments` would give."""

    maker: Any = None
    arguments: Any = ()
    items: list[tuple[Any, Any]] = field(default_factory=list)
    state: Any = None
    length: int = 0


@dataclass(eq=False, slots=True)
class Persistent:
    identity: Any


@dataclass(frozen=True)
class Pickle:
    """`value` may share its parts so often that to print, hash or compare it would never end."""

    value: Any
    persistents: list[Persistent]
    opcodes: int


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.persistents: list[Persistent] = []

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_to_mark(self) -> list[Any]:
        values, self.stack = self.stack, self.below_marks.pop()
        return values

    def step(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        name = opcode.name
        if name == "MARK":
            self.below_marks.append(self.stack)
            self.stack = []
        elif name == "MEMOIZE" or name.endswith("PUT"):
            slot = len(self.memo) if argument is None else argument
            if not 0 <= slot < 2**32:  # larger numbers can be chosen to share one hash
                raise NotUnderstood("its pickle has an impossible memo")
            self.memo[slot] = self.stack[-1]
        elif name.startswith(("APPEND", "SETITEM", "ADDITEMS")):
            is_pairs = name.startswith("SETITEM")
            values = self.pop_to_mark() if name.endswith("S") else self.pop(1 + is_pairs)
            _add_items(self.stack[-1], values, is_pairs)
        elif name == "BUILD":
            state = self.stack.pop()
            self.stack[-1].state = state
        elif name == "POP_MARK" or (name == "POP" and not self.stack):
            self.pop_to_mark()
        elif name == "POP":
            self.stack.pop()
        elif name not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            value = self.make(opcode, argument)
            self.stack.append(value)

    def make(self, opcode: pickletools.OpcodeInfo, argument: Any) -> Any:
        name = opcode.name
        if name == "DUP" or name.endswith("GET"):
            return self.stack[-1] if name == "DUP" else self.memo[argument]
        is_marked = pickletools.markobject in opcode.stack_before
        values = self.pop_to_mark() if is_marked else self.pop(len(opcode.stack_before))
        if "TUPLE" in name:
            return tuple(values)
        if name.endswith(("LIST", "DICT", "SET")):
            return _add_items(Node(), values, name.endswith("DICT"))
        if name.endswith("GLOBAL"):
            module, attribute = values or argument.split(" ", 1)
            return Global(as_name(module), as_name(attribute))
        if name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            return Node(values[0], values[1])
        if name in ("INST", "OBJ"):
            return Node(None, tuple(values))
        if name.endswith("PERSID"):
            self.persistents.append(Persistent(values[0] if values else argument))
            return self.persistents[-1]
        return name == "NEWTRUE" if name in ("NEWTRUE", "NEWFALSE") else argument


def as_name(value: Any) -> str:
    if not isinstance(value, str) or len(value) > MAX_PICKLE_NAME:
        raise NotUnderstood("its pickle names a global or a storage by something other than a short text")
    return value


def _add_items(node: Node, values: list[Any], is_pairs: bool) -> Node:
    if is_pairs:
        node.items += zip(values[::2], values[1::2], strict=True)
    else:  # long lists of numbers, such as logged losses, would only cost memory
        node.items += (
            item for item in enumerate(values, node.length) if not isinstance(item[1], int | float)
        )
        node.length += len(values)
    return node


def read_pickle(reader: HeaderReader) -> Pickle:
    meter, machine = PickleMeter(), _Machine()
    for piece in reader.look_ahead():
        meter.feed(piece)
        if meter.opcodes > MAX_PICKLE_OPCODES:
            raise PastLimit(f"its pickle has more than {MAX_PICKLE_OPCODES} opcodes")
        if meter.has_ended:
            break
    for opcode, argument, _ in pickletools.genops(reader):  # type: ignore[arg-type]
        machine.step(opcode, argument)
    return Pickle(machine.stack.pop(), machine.persistents, meter.opcodes)
