"""A slow decoder of chunks that follows docs/format-codecs.md and shares nothing with the library."""

import itertools

import zstandard

BLOCK_VALUES = 32768


def require(condition, rule):
    if not condition:
        raise ValueError(f"invalid chunk: {rule}")


def unpack_bits(data, n):
    return [data[i // 8] >> (i % 8) & 1 for i in range(n)]


class Reader:
    def __init__(self, data):
        self.data = data
        self.at = 0

    def take(self, size):
        require(self.at + size <= len(self.data), "ends early")
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def bits(self, n):
        return unpack_bits(self.take((n + 7) // 8), n)

    def plane(self, n):
        noise, shape = self.take(2)
        require(shape & 0x78 == 0, "unknown shape")
        noise_bits = [(bit, self.bits(n)) for bit in range(8) if noise >> bit & 1]
        result = self.tiers(shape & 7, n, constant=shape & 0x80)
        for bit, array in noise_bits:
            result = [byte | value << bit for byte, value in zip(result, array, strict=True)]
        return result

    def tiers(self, left, m, constant):
        if left == 0:
            return list(self.take(1) * m if constant else self.take(m))
        k = self.number(1)
        require(1 <= k <= 4, "code width")
        symbols = self.take(2**k - 1)
        codes = [0] * m
        for bit in range(k):
            codes = [code | value << bit for code, value in zip(codes, self.bits(m), strict=True)]
        escapes = self.number(2)
        require(escapes == codes.count(0), "count of escapes")
        escaped = iter(self.tiers(left - 1, escapes, constant))
        return [symbols[code - 1] if code else next(escaped) for code in codes]

    def values(self, n, width, exponent):
        planes = [self.plane(n) for _ in range(width)]
        if exponent:
            pairs = list(zip(planes[-1], planes[-2], strict=True))
            planes[-1] = [m & 0x80 | e >> 1 for e, m in pairs]
            planes[-2] = [m & 0x7F | (e & 1) << 7 for e, m in pairs]
        return [int.from_bytes(bytes(value), "little") for value in zip(*planes, strict=True)]

    def block(self, n, width, exponent):
        mode = self.number(1)
        require(mode <= 3, "unknown mode")
        if mode == 0:
            return self.values(n, width, exponent)
        kept = self.number(2)
        result = [0] * n
        if mode == 3:
            gap_count = self.number(2)
            require(kept <= 4096 and gap_count <= n, "too many sparse values")
            places, place = [], 0
            for gap in self.plane(gap_count):
                place += gap
                if gap != 255:
                    require(place < n, "place past the block")
                    places.append(place)
                    place += 1
        else:
            zeros = unpack_bits(self.plane((n + 7) // 8), n)
            places = [i for i in range(n) if not zeros[i]]
            if mode == 2:
                result = [sign << (8 * width - 1) for sign in unpack_bits(self.plane((n + 7) // 8), n)]
        require(len(places) == kept, "count of kept values")
        for place, value in zip(places, self.values(kept, width, exponent), strict=True):
            result[place] |= value
        return result


def decode_float(stored, size):
    reader = Reader(stored)
    layout = reader.number(1)
    require(layout in (0x01, 0x02, 0x04, 0x08, 0x12, 0x14, 0x18), "unknown layout")
    width = layout & 15
    require(size % width == 0, "width does not divide the size")
    values = []
    while len(values) < size // width:
        values += reader.block(min(BLOCK_VALUES, size // width - len(values)), width, layout & 0x10)
    require(reader.at == len(stored), "bytes after the last block")
    return b"".join(value.to_bytes(width, "little") for value in values)


class Stream:
    def __init__(self, data):
        self.bits, self.at = unpack_bits(data, 8 * len(data)), 0

    def number(self, count):
        self.at += count
        return sum(bit << i for i, bit in enumerate(self.bits[self.at - count : self.at]))

    def zeros(self, most):
        count = 0
        while self.number(1) == 0 and count < most:
            count += 1
        return count


class ChangeReader(Reader):
    def varint(self):
        number = shift = 0
        while (byte := self.number(1)) >= 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def stream(self):
        return Stream(self.take(self.varint()))

    def marks(self, n):
        mode, stream, marked, place = self.number(1), self.stream(), set(), 0
        require((k := mode & 0x7F) <= 20, "too many low bits")
        while True:
            place += (stream.zeros(len(stream.bits) + n) << k) + stream.number(k)
            if place >= n:
                return [i for i in range(n) if (i in marked) != (mode >= 0x80)]
            marked.add(place)
            place += 1

    def values_of(self, base, widths):
        require((width := self.number(1)) in widths and len(base) % width == 0, "width")
        return width, [int.from_bytes(base[at : at + width], "little") for at in range(0, len(base), width)]

    def steps(self, base):
        width, values = self.values_of(base, (1, 2, 4))
        sign = 1 << (8 * width - 1)
        sizes = [value % sign * 256 // sign for value in values]
        starts = [0, *self.take(self.number(1) - 1), 256]
        changed = []
        for low, high in itertools.pairwise(starts):
            members = [i for i, size in enumerate(sizes) if low <= size < high]
            changed += [members[i] for i in self.marks(len(members))]
        codes = []
        while len(codes) < 256:
            code, run = self.take(2)
            codes += [code] * (run + 1)
        stream, outliers, number = self.stream(), {}, -1
        while self.at < len(self.data):
            number += self.varint() + 1
            outliers[number] = self.varint()

        def order(value):
            return value ^ (sign - 1) if value >= sign else value

        for number, place in enumerate(sorted(changed)):
            bits = (code := codes[sizes[place]]) & 0x7F
            step = (0 if code & 0x80 else stream.zeros(24) << bits) + stream.number(bits)
            step = outliers.get(number, step % 2**32)
            values[place] = order((order(values[place]) + (step // 2 + 1) * (-1) ** step) % (2 * sign))
        return b"".join(value.to_bytes(width, "little") for value in values)

    def overwrite(self, base):
        width, values = self.values_of(base, (1, 2, 4, 8))
        places, rest, chunk = self.marks(len(values)), self.data[self.at :], bytearray(base)
        new = rest if len(rest) == len(places) * width else decode_float(rest, len(places) * width)
        for i, place in enumerate(places):
            chunk[place * width : (place + 1) * width] = new[i * width : (i + 1) * width]
        return chunk


def decode_zstd(stored):
    require(stored[:4] == b"\x28\xb5\x2f\xfd", "not a Zstandard frame")
    decoder = zstandard.ZstdDecompressor().decompressobj()
    chunk = decoder.decompress(stored)
    require(decoder.eof and not decoder.unused_data, "not exactly one frame")
    return chunk


def decode(codec_id: int, stored: bytes, dtype_name: str, size: int, base: bytes | None) -> bytes:
    """The `size` bytes of a chunk. No codec needs `dtype_name`."""
    require(codec_id < 16 or (base is not None and len(base) == size), "needs a base of the same size")
    if codec_id == 0:
        chunk = stored
    elif codec_id == 1:
        chunk = decode_zstd(stored)
    elif codec_id == 2:
        chunk = decode_float(stored, size)
    elif codec_id == 16:
        require(not stored, "bytes in an unchanged chunk")
        chunk = base
    elif codec_id in (18, 19):
        reader = ChangeReader(stored[4:])
        chunk = reader.steps(base) if codec_id == 18 else reader.overwrite(base)
    else:
        require(codec_id == 17, "unknown codec")
        chunk = bytes(a ^ b for a, b in zip(decode_float(stored, size), base, strict=True))
    require(len(chunk) == size, "wrong size")
    return bytes(chunk)
