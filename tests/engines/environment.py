"""What the tests put around an engine's processes."""

from pathlib import Path

# Ranks talk only over loopback, nothing is reported, and each process takes one core.
CONFINED = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "OMP_NUM_THREADS": "1",
}


def write_distribution(folder, name, version, entry_points=""):
    """With `folder` on its path, Python takes this distribution to be installed."""
    info = Path(folder, f"{name}-{version}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)
