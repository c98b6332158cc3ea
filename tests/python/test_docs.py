import re
from pathlib import Path

from reference import HAS_GPU, assert_right, attend_dense

from attune._options import Options

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "attention-options.md").read_text()


def test_the_options_page_lists_each_option_once():
    tables = re.findall(r"^\| option \|.*?\n\n", PAGE + "\n", re.MULTILINE | re.DOTALL)
    listed = re.findall(r"^\| `(\w+)` \|", "".join(tables), re.MULTILINE)
    assert sorted(listed) == sorted(Options.__annotations__)


def test_the_training_pages_examples_run():
    page, names = (DOCS / "training.md").read_text(), {}
    examples = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(examples if HAS_GPU else examples.replace('"cuda"', '"cpu"'), names)
    assert names["qkv"].grad.isfinite().all()
    assert_right(names["out"], names["lse"], attend_dense(*names["qkv"].unbind(2)))


def test_the_options_pages_example_is_right():
    example, names = PAGE.split("```")[1].removeprefix("python"), {}
    exec(example if HAS_GPU else example.replace('"cuda"', '"cpu"'), names)
    sequences = list(zip(names["table"], names["lengths"], strict=True))
    keys, values = ([names[pool][row].flatten(0, 1)[:length] for row, length in sequences] for pool in "kv")
    assert_right(
        names["out"], None, attend_dense(names["q"], keys, values, window=(15, 0), sinks=names["sinks"])
    )
