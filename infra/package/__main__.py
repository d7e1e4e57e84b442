"""Writes the tarball, the .deb and the wheel into a folder, and prints their paths."""

import argparse
import sys
from pathlib import Path

from . import archive, deb, wheel
from .project import PackageError, Project
from .tree import gather

parser = argparse.ArgumentParser(prog="package", description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
try:
    project = Project.read()
    tree = gather(project)
    folder.mkdir(parents=True, exist_ok=True)
    for write in (archive.write, deb.write, wheel.write):
        print(write(project, tree, folder))
except (PackageError, OSError) as error:
    sys.exit(f"package: {error}")
