"""The Debian package: the tree in /usr, with the services' units and their settings."""

import hashlib
import os
from pathlib import Path

from .archive import tar_gz, under
from .project import CHECKOUT, LICENCES, MODIFIED, NAME, SUMMARY, Project
from .tree import COMPLETIONS, DOCS, THIRD_PARTY, File, Files, Tree

# Where each kind of file in infra/systemd goes.
SERVICE_FILES = {"*.service": "lib/systemd/system", "*.env": "etc/telewarp"}

# It starts, restarts and enables nothing: most machines are clients, and the operator drains a
# node before a restart.
RELOAD_UNITS = b"""#!/bin/sh
set -e
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
"""

STOP_ON_REMOVAL = b"""#!/bin/sh
set -e
if [ "$1" = remove ] && [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
    for unit in telewarp-node telewarp-scheduler; do
        systemctl disable --now "$unit.service" || true
    done
fi
"""


def write(project: Project, tree: Tree, folder: Path) -> Path:
    # A tilde sorts a pre-release before its release.
    version = project.version.replace("-", "~")
    data = contents(project, tree)
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tar_gz(control(version, tree, data), "./"),
        "data.tar.gz": tar_gz(data, "./"),
    }
    path = folder / f"{NAME}_{version}_amd64.deb"
    with path.open("wb") as ar:
        ar.write(b"!<arch>\n")
        for name, body in members.items():
            ar.write(f"{name:16}{MODIFIED:<12}{0:<6}{0:<6}{100644:<8}{len(body):<10}`\n".encode())
            ar.write(body + b"\n" * (len(body) % 2))
    return path


def contents(project: Project, tree: Tree) -> Files:
    files = dict(tree.files)
    files["share/zsh/vendor-completions/_telewarp"] = files.pop(COMPLETIONS["zsh"])
    files[f"{DOCS}/copyright"] = File(
        f"Telewarp is under {project.licence}: see {' and '.join(LICENCES)} in this folder.\n"
        f"{THIRD_PARTY} has the terms of the libraries that are compiled into it.\n".encode()
    )
    files = under("usr", files)
    for pattern, place in SERVICE_FILES.items():
        for path in (CHECKOUT / "infra/systemd").glob(pattern):
            files[f"{place}/{path.name}"] = File(path.read_bytes())
    return files


def control(version: str, tree: Tree, data: Files) -> Files:
    plain = {name: file.data for name, file in sorted(data.items()) if isinstance(file, File)}
    settings = [name for name in plain if name.startswith("etc/")]
    fields = {
        "Package": NAME,
        "Version": version,
        "Architecture": "amd64",
        "Maintainer": maintainer(),
        "Installed-Size": sum(len(body) // 1024 + 1 for body in plain.values()),
        "Depends": f"libc6 (>= {tree.glibc[0]}.{tree.glibc[1]}), libgcc-s1",
        "Suggests": "clang-19, lld-19, etcd-server",
        "Section": "devel",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n"
        " The client, the scheduler, the node and an emulator of AMD's MI300X.\n"
        " Only a node, real or emulated, needs LLVM.",
    }
    sums = (
        f"{hashlib.md5(body, usedforsecurity=False).hexdigest()}  {name}\n"
        for name, body in plain.items()
        if name not in settings
    )
    return {
        "control": File("".join(f"{key}: {value}\n" for key, value in fields.items()).encode()),
        "conffiles": File("".join(f"/{name}\n" for name in settings).encode()),
        "md5sums": File("".join(sums).encode()),
        "postinst": File(RELOAD_UNITS, executable=True),
        "prerm": File(STOP_ON_REMOVAL, executable=True),
        "postrm": File(RELOAD_UNITS, executable=True),
    }


def maintainer() -> str:
    """Whoever builds the package, by the variables that Debian's own tools read."""
    name, email = os.environ.get("DEBFULLNAME") or "Telewarp", os.environ.get("DEBEMAIL")
    return " ".join((f"{name} <{email}>" if email else name).split())
