"""Writes the Python code for the protos into the services package."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "services/ekphra_services/v1"


def generate() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{kind}_out={scratch}" for kind in ("python", "pyi")]
        if protoc.main(["protoc", f"-I{ROOT / 'protos'}", *outputs, *map(str, ROOT.glob("protos/**/*.proto"))]):
            sys.exit("protoc failed")
        # The proto package is ekphra.v1, but the Python package of that name is the library, which has no transport.
        return {
            path.name: path.read_text()
            .replace("ekphra.v1 import", "ekphra_services.v1 import")
            .replace("DESCRIPTOR, 'ekphra.v1.", "DESCRIPTOR, 'ekphra_services.v1.")
            for path in Path(scratch).rglob("*.py*")
        }


if __name__ == "__main__":
    for name, code in generate().items():
        (PACKAGE / name).write_text(code)
