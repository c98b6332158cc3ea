"""Finds the `attune` command."""

import os
import shutil
from pathlib import Path


def find_command() -> Path | None:
    found = shutil.which(os.environ.get("ATTUNE_COMMAND") or "attune")
    return None if found is None else Path(found).resolve()


def why_no_command() -> str:
    """For an error message, where `find_command` has found none."""
    if chosen := os.environ.get("ATTUNE_COMMAND"):
        return f"ATTUNE_COMMAND is {chosen!r}, which names no executable file"
    return "the attune command is not on PATH or in ATTUNE_COMMAND"
