"""A reader of .keg files that follows docs/format.md and shares nothing with the library."""

import math
import re
import struct
from collections import namedtuple
from pathlib import Path

from . import codecs

Tensor = namedtuple("Tensor", "dtype shape data")
Attributes = namedtuple("Attributes", "framework requires_grad device spelling metadata")
Record = namedtuple("Record", "type value extra")
CHUNK = 262144


def dtype_table():
    """Number -> name, block elements and block bytes, taken from the document itself."""
    page = (Path(__file__).parents[3] / "docs/format.md").read_text()
    return {
        int(number): (name, int(elements), int(size))
        for numbers, names, elements, size in re.findall(
            r"^\| ([\d, ]+) \| (.+) \| (\d+) in (\d+) \|$", page, re.M
        )
        for number, name in zip(numbers.split(", "), names.split(", "), strict=True)
    }


def crc_of_byte(state):
    for _ in range(8):
        state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state


CRC_TABLE = [crc_of_byte(byte) for byte in range(256)]
DTYPES = dtype_table()


def crc(data):
    state = 0xFFFFFFFF
    for byte in data:
        state = state >> 8 ^ CRC_TABLE[(state ^ byte) & 255]
    return state ^ 0xFFFFFFFF


class File:
    """`base` maps joined names to Tensors. `tags`, `dtypes` and `codecs` gather what the file uses."""

    def __init__(self, data, base=None):
        self.data, self.base = data, base
        self.unclaimed = bytearray(data)
        self.tags, self.dtypes, self.codecs = set(), set(), set()
        self.records, self.sets, self.attributes = {}, {}, {}

        magic, version, flags = self.part(0, "<8sHH")
        assert (magic, version) == (b"\x89KEG\r\n\x1a\n", 1) and flags in (0, 1)
        end, last = 16, 0
        while not last:
            end, last = self.part(end, "<QI")
        assert end == len(data)
        offset, size, self.data_offset, table_crc = self.part(32 if flags else end - 32, "<QQQI")
        self.index, self.at = self.claim(offset, size), 0
        pages = [crc(self.index[at : at + 4096]) for at in range(0, size, 4096)]
        table = self.claim(offset + size, 4 * len(pages))
        assert table == struct.pack(f"<{len(pages)}I", *pages) and crc(table) == table_crc

        self.features = [self.text().decode() for _ in range(self.varint())]
        self.metadata = self.node(())
        self.tree = self.node(())
        assert self.at == size and not any(self.unclaimed)

    def claim(self, offset, size):
        self.unclaimed[offset : offset + size] = bytes(size)
        return self.data[offset : offset + size]

    def part(self, offset, layout):
        stored = self.claim(offset, struct.calcsize(layout) + 4)
        assert crc(stored[:-4]) == int.from_bytes(stored[-4:], "little")
        return struct.unpack(layout, stored[:-4])

    def take(self, size):
        self.at += size
        return self.index[self.at - size : self.at]

    def fixed(self, code):
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def varint(self):
        byte = self.fixed("B")
        return byte if byte < 128 else byte - 128 | self.varint() << 7

    def zigzag(self):
        number = self.varint()
        return -(number + 1) // 2 if number % 2 else number // 2

    def text(self):
        return self.take(self.varint())

    def node(self, path):
        tag = self.fixed("B")
        self.tags.add(tag)
        if tag < 3:
            return (None, False, True)[tag]
        if tag in (8, 9):
            self.attributes[path] = self.attribute_set()
            position = self.at if tag == 8 else self.varint()
            if tag == 8:
                self.records[position] = self.tensor()
            return self.records[position]
        if tag >= 10:
            end = self.fixed("I")
            value = {10: self.items, 11: lambda at: tuple(self.items(at)), 12: self.entries, 13: self.record}[
                tag
            ](path)
            assert self.at == end
            return value
        return {
            3: self.zigzag,
            4: lambda: int.from_bytes(self.text(), "little", signed=True),
            5: lambda: self.fixed("d"),
            6: lambda: self.text().decode(),
            7: self.text,
        }[tag]()

    def items(self, path):
        count = self.varint()
        table = [self.fixed("I") for _ in range(count if count > 16 else 0)]
        found = [(self.at, self.node((*path, i))) for i in range(count)]
        assert count <= 16 or table == [position for position, _ in found]
        return [item for _, item in found]

    def entries(self, path):
        count = self.varint()
        table = [self.fixed("Q") for _ in range(count if count > 16 else 0)]
        result, wanted = {}, []
        for _ in range(count):
            position, lead = self.at, self.varint()
            key = self.zigzag() if lead == 1 else self.take(lead // 2).decode()
            wanted.append(crc(struct.pack("<q", key) if lead == 1 else key.encode()) << 32 | position)
            result[key] = self.node((*path, key))
        assert count <= 16 or table == sorted(wanted)
        return result

    def record(self, path):
        name, extra = self.text().decode(), self.node(path)
        return Record(name, self.node(path), extra)

    def attribute_set(self):
        reference = self.varint()
        if reference == 1:
            reference = self.at
            fields = (
                self.fixed("B"),
                self.fixed("B") & 1,
                (self.zigzag(), self.zigzag()),
                self.text().decode(),
            )
            pairs = [(self.text().decode(), self.text().decode()) for _ in range(self.varint())]
            self.sets[reference] = Attributes(*fields, pairs)
        return self.sets[reference] if reference else Attributes(0, 0, (1, 0), "", [])

    def tensor(self):
        number = self.fixed("B")
        self.dtypes.add(number)
        name, elements, block = DTYPES[number] if number else ("opaque", 1, self.varint())
        shape = tuple(self.varint() for _ in range(self.varint()))
        size = -(-math.prod(shape) * block // elements)
        storage = self.fixed("B") if size else None
        start = self.varint() if storage == 0 else None
        base = self.base[self.text().decode()].data if storage == 2 else None
        data = b""
        for at in range(0, size, CHUNK):
            length = min(CHUNK, size - at)
            offset, packed = (start + at, length) if storage == 0 else (self.fixed("Q"), self.fixed("I"))
            codec, stored = packed >> 24, self.claim(self.data_offset + offset, packed & 0xFFFFFF)
            assert crc(stored) == self.fixed("I")
            before = base[at : at + length] if codec >= 16 else None
            assert storage != 2 or self.fixed("I") == (crc(before) if codec >= 16 else 0)
            self.codecs.add(codec)
            data += (chunk := codecs.decode(codec, stored, name, length, before))
            assert codec not in (18, 19) or int.from_bytes(stored[:4], "little") == crc(chunk)
        return Tensor(name, shape, data)
