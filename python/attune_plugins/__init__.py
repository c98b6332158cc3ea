"""The entry points that serving engines load at every start, whether or not their user chose attune.

So these modules import neither attune nor PyTorch until attune is chosen, and registering never raises.
"""

from importlib.metadata import version


def untested_version(engine: str, tested: tuple[str, ...]) -> str | None:
    """What to tell the user, if the distribution `engine` is installed in none of the `tested` versions."""
    installed = version(engine)
    # What follows a plus names the build, such as +rocm721.
    if installed.partition("+")[0] in tested:
        return None
    return f"attune has been tested with {engine} {' and '.join(tested)}, and this is {engine} {installed}"
