"""Installs conda-forge packages into a folder: conda_install.py FOLDER SPEC..."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
    # rattler's threads can crash an interpreter that is shutting down, so it is not shut down.
    os._exit(0)
