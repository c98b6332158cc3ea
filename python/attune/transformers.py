"""Importing this lets Hugging Face Transformers take `attn_implementation="attune"`."""

import transformers
from packaging.version import Version

# pyproject.toml has the same bound, but pip applies it only with the extra.
_OLDEST = "5.4"


def _register() -> None:
    if Version(transformers.__version__).release < Version(_OLDEST).release:
        raise ImportError(
            f"attune needs Transformers {_OLDEST} or later, and {transformers.__version__} is installed"
        )
    # These import names that an older Transformers lacks.
    from attune.integrations.transformers._attention import attend
    from attune.integrations.transformers._masks import make_mask
    from attune.integrations.transformers._packing import watch_positions

    transformers.AttentionInterface.register("attune", attend)
    transformers.AttentionMaskInterface.register("attune", make_mask)
    watch_positions()


_register()
