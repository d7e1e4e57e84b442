"""The files that every package holds, by their paths under the prefix that it is installed in."""

import gzip
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .project import CHECKOUT, LICENCES, PackageError, Project, output

INSTALLATION = CHECKOUT / "target/dist"
COMMAND = "bin/telewarp"
DOCS = "share/doc/telewarp"
THIRD_PARTY = "THIRD-PARTY-NOTICES"

# Where cli/src/install.rs looks for `lib/`, out of the way of the prefix's other programs.
PRIVATE_ROOT = "lib/telewarp"

# The link to the LLVM of the machine that built it.
LOCAL = {"lib/telewarp/llvm"}

COMPLETIONS = {
    "bash": "share/bash-completion/completions/telewarp",
    "fish": "share/fish/vendor_completions.d/telewarp.fish",
    "zsh": "share/zsh/site-functions/_telewarp",
}


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644


@dataclass(frozen=True)
class Link:
    """A symbolic link to a file in the same folder."""

    target: str


Files = dict[str, File | Link]


@dataclass(frozen=True)
class Tree:
    files: Files
    glibc: tuple[int, int]
    """The oldest that has every symbol version which the files ask for."""


def gather(project: Project) -> Tree:
    command = INSTALLATION / COMMAND
    if not command.is_file():
        raise PackageError(f"{command} is missing; run `make dist`")
    files: Files = {COMMAND: File(command.read_bytes(), executable=True)}
    binaries = [command]
    for path in sorted((INSTALLATION / "lib").rglob("*")):
        name = str(path.relative_to(INSTALLATION))
        if name in LOCAL or name.startswith(tuple(f"{local}/" for local in LOCAL)):
            continue
        if path.is_symlink():
            if "/" in (target := str(path.readlink())):
                raise PackageError(f"{path} leads out of its folder, to {target}; remove it")
            files[f"{PRIVATE_ROOT}/{name}"] = Link(target)
        elif path.is_file():
            files[f"{PRIVATE_ROOT}/{name}"] = File(path.read_bytes(), ".so" not in path.name)
            binaries.append(path)
    return Tree(files | documents(project, command), oldest_glibc(binaries))


def documents(project: Project, command: Path) -> Files:
    files: Files = {f"{DOCS}/{THIRD_PARTY}": File(project.third_party_notices())}
    pages = sorted(path for path in (CHECKOUT / "docs").rglob("*") if path.is_file())
    for path in [*(CHECKOUT / name for name in ("README.md", *LICENCES)), *pages]:
        files[f"{DOCS}/{path.relative_to(CHECKOUT)}"] = File(path.read_bytes())
    for shell, name in COMPLETIONS.items():
        files[name] = File(output(command, "completions", shell))
    with tempfile.TemporaryDirectory() as folder:
        output(command, "manual", folder)
        for page in sorted(Path(folder).iterdir()):
            files[f"share/man/man1/{page.name}.gz"] = File(compress(page.read_bytes()))
    return files


def oldest_glibc(binaries: list[Path]) -> tuple[int, int]:
    needs = output("readelf", "--version-info", "--wide", *binaries).decode()
    return max((int(a), int(b)) for a, b in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", needs))


def compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=6, mtime=0)
