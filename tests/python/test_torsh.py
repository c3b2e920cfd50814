"""ToRSh's gzip, both ways against zlib."""

import gzip
import subprocess

import numpy as np

DATA = np.random.default_rng(1).integers(0, 9, 3_000_000, np.uint8).tobytes()
COUNT = b"\xfc" + len(DATA).to_bytes(4, "little")
TENSOR = COUNT + DATA + b"\x01" + COUNT + b"\x02u8\x00\x01"


def test_zlib_inflates_ours(keg, tmp_path):
    (tmp_path / "plain").write_bytes(TENSOR)
    subprocess.run(
        [keg, "convert", tmp_path / "plain", tmp_path / "ours.torsh", "--compress"], check=True, timeout=60
    )
    ours = (tmp_path / "ours.torsh").read_bytes()
    assert len(ours) < len(TENSOR) * 0.7
    assert gzip.decompress(ours) == TENSOR


def test_we_inflate_a_file_with_a_name_and_a_time_in_its_header(keg, tmp_path):
    with gzip.open(tmp_path / "theirs.gz", "wb", compresslevel=6) as file:
        file.write(TENSOR)
    subprocess.run([keg, "convert", tmp_path / "theirs.gz", tmp_path / "plain.torsh"], check=True, timeout=60)
    assert (tmp_path / "plain.torsh").read_bytes() == TENSOR
