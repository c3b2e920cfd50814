"""A slow decoder of chunks that follows docs/format-codecs.md and shares nothing with the library."""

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
    else:
        require(codec_id == 17, "unknown codec")
        chunk = bytes(a ^ b for a, b in zip(decode_float(stored, size), base, strict=True))
    require(len(chunk) == size, "wrong size")
    return bytes(chunk)
