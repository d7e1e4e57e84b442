"""The tarball, and the tar files within other packages."""

import io
import tarfile
from pathlib import Path, PurePosixPath

from .project import MODIFIED, NAME, Project
from .tree import File, Files, Link, Tree, compress


def write(project: Project, tree: Tree, folder: Path) -> Path:
    top = f"{NAME}-{project.version}"
    path = folder / f"{top}-x86_64-linux.tar.gz"
    path.write_bytes(tar_gz(under(top, tree.files)))
    return path


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": entry for name, entry in files.items()}


def tar_gz(files: Files, start: str = "") -> bytes:
    """The files and their folders, all owned by root, with `start` before each name."""
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in sorted(folders | files.keys(), key=PurePosixPath):
            info, data = tarfile.TarInfo(start + name), None
            info.mtime, info.uname, info.gname = MODIFIED, "root", "root"
            match files.get(name):
                case File() as file:
                    info.mode, info.size, data = file.mode, len(file.data), io.BytesIO(file.data)
                case Link(target):
                    info.mode, info.type, info.linkname = 0o777, tarfile.SYMTYPE, target
                case None:
                    info.mode, info.type = 0o755, tarfile.DIRTYPE
            tar.addfile(info, data)
    return compress(packed.getvalue())
