"""usage: licenses.py TOOLCHAIN FOLDER

Copies the licence of all that a wheel bundles or compiles in, from its package to FOLDER/LICENSE.NAME.
"""

import importlib.metadata
import json
import sys
from pathlib import Path


def of_conda_package(toolchain, name):
    (record,) = toolchain.glob(f"conda-meta/{name}-[0-9]*.json")
    package = Path(json.loads(record.read_text())["extracted_package_dir"])
    (text,) = (package / "info" / "licenses").iterdir()
    return text.read_text()


def main(toolchain, folder):
    names = ["cli11", "dlpack", "fmt", "isa-l", "rapidjson", "zstd"]
    texts = {name: of_conda_package(toolchain, name) for name in names}
    texts["gcc-runtime"] = (toolchain / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION").read_text()
    nanobind = importlib.metadata.distribution("nanobind")
    texts["nanobind"] = nanobind.read_text("licenses/LICENSE")
    # nanobind's package has this one only as the comment that opens each header.
    header = nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h").read_text()
    texts["robin-map"] = header[: header.index("#ifndef")]
    for name, text in texts.items():
        (folder / f"LICENSE.{name}").write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
