"""The wheel. It has no Python: pip puts the command among its scripts, and the rest beside them."""

import base64
import csv
import hashlib
import io
import os
import stat
import tempfile
import time
import zipfile
from pathlib import Path, PurePosixPath

from .project import CHECKOUT, LICENCES, MODIFIED, NAME, SUMMARY, Project, output
from .tree import COMMAND, DOCS, THIRD_PARTY, File, Files, Link, Tree

NOTICES = (*LICENCES, THIRD_PARTY)


def write(project: Project, tree: Tree, folder: Path) -> Path:
    stem, tag = release(project), "py3-none-manylinux_{}_{}_x86_64".format(*tree.glibc)
    plain = {name: without_link(name, tree.files) for name in sorted(tree.files)}
    files = {f"{stem}.data/scripts/{NAME}": plain.pop(COMMAND)}
    files |= {f"{stem}.data/data/{name}": file for name, file in plain.items()}
    info = f"{stem}.dist-info"
    files |= {f"{info}/licenses/{name}": plain[f"{DOCS}/{name}"] for name in NOTICES}
    files[f"{info}/METADATA"] = File(metadata(project, NOTICES))
    files[f"{info}/WHEEL"] = File(
        f"Wheel-Version: 1.0\nGenerator: {NAME}\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    files[f"{info}/RECORD"] = File(record(files, f"{info}/RECORD"))

    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(MODIFIED)[:6])
            entry.external_attr = (stat.S_IFREG | file.mode) << 16
            wheel.writestr(entry, file.data, zipfile.ZIP_DEFLATED)
    return path


def release(project: Project) -> str:
    """The name and version, as file names have them: Cargo's 1.0.0-rc.1 is Python's 1.0.0rc1."""
    number, _, stage = project.version.partition("-")
    return f"{NAME}-{number}{stage.replace('alpha', 'a').replace('beta', 'b').replace('.', '')}"


def metadata(project: Project, licence_files: tuple[str, ...]) -> bytes:
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {NAME}",
        f"Version: {release(project).removeprefix(f'{NAME}-')}",
        f"Summary: {SUMMARY}",
        f"License-Expression: {project.licence}",
        *(f"License-File: {name}" for name in licence_files),
        "Description-Content-Type: text/markdown",
    ]
    return ("\n".join(lines) + "\n\n").encode() + (CHECKOUT / "README.md").read_bytes()


def record(files: dict[str, File], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, file in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.data).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(file.data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def without_link(name: str, files: Files) -> File:
    """A wheel cannot hold a symbolic link."""
    match files[name]:
        case File() as file:
            return file
        case Link(target):
            library = without_link(str(PurePosixPath(name).with_name(target)), files)
            return filter_for(target, library)


def filter_for(soname: str, library: File) -> File:
    """An ELF filter: the linker sees the library's names, and the loader binds them to the library.

    A copy would not do. A process that opened both names would hold two drivers.
    """
    with tempfile.TemporaryDirectory() as folder:
        real, source, versions, made = (Path(folder, n) for n in ("real", "f.c", "versions", "f"))
        real.write_bytes(library.data)
        listing = output("nm", "--dynamic", "--defined-only", "--format=posix", real).decode()
        rows = (line.split() for line in listing.splitlines())
        symbols = [row[0].partition("@@") for row in rows if row[1] == "T"]
        source.write_text("".join(f"void {s[0]}(void) {{ __builtin_trap(); }}\n" for s in symbols))
        by_version: dict[str, str] = {}
        for name, _, version in symbols:
            by_version[version] = f"{by_version.get(version, '')}{name};"
        versions.write_text("".join(f"{v} {{ global: {n} }};" for v, n in by_version.items()))
        options = f"-soname,{soname},--filter,$ORIGIN/{soname},--version-script,{versions}"
        flags = ["-shared", "-fPIC", "-nostdlib", "-s", f"-Wl,{options},-z,noexecstack"]
        output(os.environ.get("CC") or "cc", *flags, source, "-o", made)
        return File(made.read_bytes())
