"""The PEP 517 back end, through which pip installs from a checkout or a git URL."""

import os
import subprocess
from pathlib import Path

from . import wheel
from .archive import tar_gz, under
from .project import CHECKOUT, LICENCES, Project, output
from .tree import File, Files, gather

# How pip hides the machine's Python packages from a build. They would also hide the set-up's own.
ISOLATION = ("PYTHONPATH", "PYTHONNOUSERSITE")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ISOLATION}
    subprocess.run(["make", "programs"], cwd=CHECKOUT, env=environment, check=True)
    project = Project.read()
    return wheel.write(project, gather(project), Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The files that git tracks."""
    project = Project.read()
    files: Files = {"PKG-INFO": File(wheel.metadata(project, LICENCES))}
    for name in os.fsdecode(output("git", "ls-files", "-z")).split("\0")[:-1]:
        path = CHECKOUT / name
        files[name] = File(path.read_bytes(), os.access(path, os.X_OK))
    top = wheel.release(project)
    made = Path(sdist_directory, f"{top}.tar.gz")
    made.write_bytes(tar_gz(under(top, files)))
    return made.name
