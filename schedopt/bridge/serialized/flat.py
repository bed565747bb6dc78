"""Field access by slot number in a FlatBuffer. flatc cannot generate Python for Halide's schema."""

import struct

from flatbuffers import number_types as numbers
from flatbuffers.table import Table

_OFFSET, _SIGNED, _SHORT = (struct.Struct(code).unpack_from for code in ("<I", "<i", "<H"))


class Record(Table):
    """One record of a FlatBuffer; slots.py names the slots. A union takes two: its tag, and then its value.

    The library checks types on every access, which would take most of the time to read a pipeline, so the three
    commonest accesses are made directly.
    """

    def __init__(self, data: bytes | bytearray, position: int) -> None:
        self.Bytes, self.Pos = data, position

    def Indirect(self, address: int) -> int:
        return int(address + _OFFSET(self.Bytes, address)[0])

    @classmethod
    def root(cls, data: bytes | bytearray) -> "Record":
        return cls(data, Table(data, 0).Indirect(0))

    def address(self, slot: int) -> int:
        """Returns where the field lies, or 0 if it has its default value and so was left out."""
        layout, entry = self.Pos - _SIGNED(self.Bytes, self.Pos)[0], 4 + 2 * slot
        if layout < 0:
            raise ValueError("a record's layout lies before the start")
        offset = _SHORT(self.Bytes, layout + entry)[0] if entry < _SHORT(self.Bytes, layout)[0] else 0
        return int(self.Pos + offset) if offset else 0

    def byte(self, slot: int) -> int:
        address = self.address(slot)
        return int(self.Bytes[address]) if address else 0

    def number(self, slot: int, kind: type = numbers.Int32Flags) -> int:
        address = self.address(slot)
        return self.Get(kind, address) if address else 0

    def text(self, slot: int) -> str:
        address = self.address(slot)
        return self._text_at(address) if address else ""

    def child(self, slot: int) -> "Record":
        address = self.address(slot)
        if not address:
            raise ValueError(f"slot {slot} is empty")
        return Record(self.Bytes, self.Indirect(address))

    def span(self, slot: int, stride: int = 1) -> range:
        """Returns the addresses of a vector's elements."""
        address = self.address(slot)
        if not address:
            return range(0)
        start = self.Indirect(address) + 4
        end = start + stride * self.Get(numbers.Uint32Flags, start - 4)
        if end > len(self.Bytes):
            raise ValueError("a vector runs past the end")
        return range(start, end, stride)

    def children(self, slot: int) -> list["Record"]:
        return [Record(self.Bytes, self.Indirect(address)) for address in self.span(slot, 4)]

    def texts(self, slot: int) -> list[str]:
        return [self._text_at(address) for address in self.span(slot, 4)]

    def unions(self, slot: int) -> list[tuple[int, "Record"]]:
        return list(zip((self.Bytes[at] for at in self.span(slot)), self.children(slot + 1), strict=True))

    def _text_at(self, address: int) -> str:
        raw = self.String(address)
        if self.Bytes[self.Indirect(address) + 4 + len(raw)] != 0:
            raise ValueError("a string is not terminated")
        return str(raw.decode())
