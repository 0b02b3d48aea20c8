"""Install conda-forge packages into a directory, with no conda client.

Usage: conda_env.py PREFIX SPEC_FILE...
"""

import asyncio
import sys
from pathlib import Path

import rattler


def read_specs(files: list[str]) -> list[str]:
    lines = (line.strip() for file in files for line in Path(file).read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


async def install(prefix: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], read_specs(sys.argv[2:])))
