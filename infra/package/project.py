"""What the packages say of the project, as Cargo knows it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
NAME = "telewarp"
SUMMARY = "Runs unmodified CUDA programs on a shared pool of remote AMD GPUs"
TARGET = "x86_64-unknown-linux-gnu"
LICENCES = ("LICENSE-APACHE", "LICENSE-MIT")

# The time of every packed file. A zip file cannot hold one before 1980.
MODIFIED = max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), 315_532_800)

# The members of the workspace whose code is in no package.
UNSHIPPED = {"telewarp-tests", "telewarp-facades"}

# How the names of files with a crate's terms start.
NOTICE_FILES = ("license", "licence", "copying", "copyright", "notice", "unlicense")


class PackageError(Exception):
    """Why a package cannot be made, in words for the user."""


def output(*command: str | Path) -> bytes:
    """What a command prints. It runs in the checkout, with none of the user's own settings."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TELEWARP_")}
    environment |= {"TELEWARP_CONFIG": os.devnull, "LC_ALL": "C"}
    try:
        return subprocess.check_output(command, cwd=CHECKOUT, env=environment)
    except subprocess.CalledProcessError as error:
        raise PackageError(f"`{' '.join(map(str, command))}` failed") from error


@dataclass(frozen=True)
class Crate:
    """A library of others' that is compiled into Telewarp."""

    title: str
    licence: str
    folder: Path

    def notices(self) -> list[str]:
        """The texts of its terms, with those of any code that it bundles."""
        paths = (p for p in self.folder.rglob("*") if p.name.lower().startswith(NOTICE_FILES))
        files = sorted(path for path in paths if path.is_file() and path.suffix != ".rs")
        return [path.read_text("utf-8", errors="replace").strip() for path in files]


@dataclass(frozen=True)
class Project:
    version: str
    licence: str
    crates: list[Crate]

    @staticmethod
    def read() -> "Project":
        options = ["--locked", "--format-version=1", f"--filter-platform={TARGET}"]
        metadata = json.loads(output("cargo", "metadata", *options))
        own = next(package for package in metadata["packages"] if package["name"] == NAME)
        crates = [
            Crate(
                f"{package['name']} {package['version']}",
                package["license"] or "see its text",
                Path(package["manifest_path"]).parent,
            )
            for package in linked(metadata)
        ]
        return Project(own["version"], own["license"], sorted(crates, key=lambda c: c.title))

    def third_party_notices(self) -> bytes:
        """Every crate with its licence, and then each distinct text once."""
        users: dict[str, list[str]] = {}
        for crate in self.crates:
            for text in dict.fromkeys(crate.notices()):
                users.setdefault(text, []).append(crate.title)
        parts = [
            "Telewarp contains Rust's standard library (MIT OR Apache-2.0), and these crates.",
            "\n".join(f"{crate.title}: {crate.licence}" for crate in self.crates),
            *(f"{'=' * 79}\n{', '.join(titles)}\n\n{text}" for text, titles in users.items()),
        ]
        return ("\n\n".join(parts) + "\n").encode()


def linked(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """The crates from outside that the shipped members need for more than their tests or build."""
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    members = set(metadata["workspace_members"])
    waiting = [member for member in members if packages[member]["name"] not in UNSHIPPED]
    reached = set()
    while waiting:
        if (crate := waiting.pop()) not in reached:
            reached.add(crate)
            for edge in edges[crate]:
                if any(use["kind"] is None for use in edge["dep_kinds"]):
                    waiting.append(edge["pkg"])
    return [packages[crate] for crate in reached - members]
