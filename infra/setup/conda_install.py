"""Installs conda-forge packages into a folder."""

import argparse
import asyncio
import os
import sys

from rattler import (
    Gateway,
    MatchSpec,
    RepoDataRecord,
    VirtualPackage,
    VirtualPackageOverrides,
    install,
    solve,
)


async def exactly(spec: str) -> RepoDataRecord:
    """The one package that a spec names."""
    found = await Gateway().query(["conda-forge"], ["linux-64"], [MatchSpec(spec)], recursive=False)
    records = [record for source in found for record in source]
    if len(records) != 1:
        sys.exit(f"{spec} names {len(records)} packages of conda-forge, and must name one")
    return records[0]


async def main(prefix: str, specs: list[str], no_deps: bool) -> None:
    if no_deps:
        records = [await exactly(spec) for spec in specs]
    else:
        machine = VirtualPackage.detect(VirtualPackageOverrides.from_env())
        records = await solve(["conda-forge"], specs, virtual_packages=machine)
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--no-deps", action="store_true", help="leave their dependencies out")
    parser.add_argument("specs", nargs="+")
    args = parser.parse_args()
    asyncio.run(main(args.folder, args.specs, args.no_deps))
    # rattler's threads can crash an interpreter that is shutting down, so it is not shut down.
    os._exit(0)
