"""Runs the benchmarks, and prints their tables."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version

from benchmarks.measuring import FULL, QUICK

PARTS = (
    "packing",
    "jobs",
    "gateway",
    "hedging",
    "ledger",
    "calls",
    "layers",
    "startup",
    "in_memory",
    "allocations",
    "growth",
    "memory",
    "files",
    "records",
    "file_to_file",
    "front_ends",
    "learning",
    "calibration",
    "shares",
)
_PACKAGES = ("typesafe-sdk", "httpx", "aiohttp", "requests", "anyio", "h11", "httptools", "msgspec")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="only show that each part works")
    parser.add_argument("--chart", metavar="FILE", help="save a picture of `jobs` or `calls`")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores")
    print(", ".join(f"{name} {version(name)}" for name in _PACKAGES))
    for part in arguments.parts or PARTS:
        results = import_module(f"benchmarks.{part}").run(QUICK if arguments.quick else FULL)
        if part in ("jobs", "calls") and arguments.chart:
            getattr(import_module("benchmarks.chart"), f"draw_{part}")(results, arguments.chart)


if __name__ == "__main__":
    main()
