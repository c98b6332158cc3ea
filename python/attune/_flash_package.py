"""Stands in for the `flash_attn` package, and for the record of its installation."""

import sys
from collections.abc import Iterator
from importlib import machinery, metadata, util
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from attune import bert_padding, flash_attn_interface, rotary

# The release whose signatures attune has. TransformerEngine accepts none that is later.
_VERSION = "2.8.3"


class _Distribution(metadata.Distribution):
    """Transformers and TransformerEngine look up the version here, and not in the module."""

    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: flash-attn\nVersion: {_VERSION}\nSummary: attune\n",
            "top_level.txt": "flash_attn\n",
        }.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder(metadata.DistributionFinder):
    def find_spec(self, *_: object, **__: object) -> None:
        """The modules are in sys.modules already."""

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        name = getattr(context, "name", None)
        if name is None or name.lower().replace("_", "-") == "flash-attn":
            yield _Distribution()


def _refuse_extension(*_: object) -> NoReturn:
    raise NotImplementedError(
        "attune lacks FlashAttention's C++ extension: call flash_attn.flash_attn_interface"
    )


def _package(name: str, **members: object) -> ModuleType:
    module = util.module_from_spec(machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    return module


def install_as_flash_attn() -> None:
    """Makes `import flash_attn` give attune's functions in this process, even if the original is installed.

    Call it before importing whatever looks for FlashAttention.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("flash_attn") is not None:
        raise RuntimeError(
            "attune: flash_attn is imported already. Call install_as_flash_attn() before that."
        )
    functions = {name: getattr(flash_attn_interface, name) for name in flash_attn_interface.__all__}
    modules = {
        "flash_attn": _package("flash_attn", __version__=_VERSION, **functions),
        "flash_attn.flash_attn_interface": flash_attn_interface,
        "flash_attn.bert_padding": bert_padding,
        "flash_attn.layers": _package("flash_attn.layers"),
        "flash_attn.layers.rotary": rotary,
        # vLLM imports this wherever it finds the package.
        "flash_attn.ops": _package("flash_attn.ops"),
        "flash_attn.ops.triton": _package("flash_attn.ops.triton"),
        "flash_attn.ops.triton.rotary": rotary,
        # TransformerEngine imports this function, and never calls it.
        "flash_attn_2_cuda": _package("flash_attn_2_cuda", varlen_bwd=_refuse_extension),
    }
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    sys.modules.update(modules)
    sys.meta_path.insert(0, _Finder())
