"""Makes Python take a folder for an installed distribution."""

from pathlib import Path


def write_distribution(folder, name, version, entry_points=""):
    info = Path(folder, f"{name}-{version}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)


def simulated_platform():
    """The entry point. That module cannot hold it, since importing it makes vLLM look for its platform."""
    return "simulated_platform.SimulatedPlatform"
