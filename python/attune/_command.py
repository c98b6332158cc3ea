"""Finds the `attune` command: the one in ATTUNE_COMMAND, or else the compiler wheel's, or else on PATH."""

import os
import shutil
from importlib import metadata
from pathlib import Path


def _wheel_commands() -> dict[str, Path]:
    """The compiler wheel's two files of that name: the "program", and the "launcher" that pip wrote."""
    try:
        files = metadata.files("attune-fmha-compiler") or []
    except metadata.PackageNotFoundError:
        return {}
    return {
        "program" if file.parts[0] == "attune_compiler" else "launcher": Path(file.locate()).resolve()
        for file in files
        if file.name == "attune"
    }


def find_command() -> Path | None:
    """Callers look for the simulator and the compiler in ../lib, so a launcher is replaced by its program."""
    wheel = _wheel_commands()
    found = shutil.which(os.environ.get("ATTUNE_COMMAND") or wheel.get("program") or "attune")
    if found is None:
        return None
    command = Path(found).resolve()
    return wheel["program"] if command == wheel.get("launcher") else command


def why_no_command() -> str:
    """For an error message, where `find_command` has found none."""
    if chosen := os.environ.get("ATTUNE_COMMAND"):
        return f"ATTUNE_COMMAND is {chosen!r}, which names no executable file"
    return "the attune command is not on PATH or in ATTUNE_COMMAND, and attune-fmha-compiler is not installed"
