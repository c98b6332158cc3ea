import os
import re
import subprocess
import sys
from contextlib import closing
from ctypes import CDLL, byref, c_uint64, c_void_p
from pathlib import Path

import pytest
import torch
from reference import HAS_GPU, assert_right, attend_dense

import attune
from attune._command import find_command
from attune._options import Options
from attune._simulator import Mirror, ordinal_of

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


def _attend_from_c(source, folder, names):
    """The page's two C functions, on the simulator's copies of the tensors of its `mask.py`."""
    prefix, library = find_command().parent.parent, folder / "attend.so"
    flags = [f"-I{DOCS.parent}/runtime/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lattune"]
    words = ["c++", "-xc", "-", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, *flags]
    subprocess.run(words, input=source, text=True, check=True)
    functions, plan, out = CDLL(library), c_void_p(), torch.full_like(names["q"], torch.nan)
    block_map = attune.trace(block_mask=names["block_mask"])["block_map"]
    tensors = names["q"], names["k"], names["v"], out, names["document"], block_map
    with closing(Mirror(ordinal_of("mi300x"))) as mirror:
        assert functions.plan_mask(b"sim:mi300x", bytes(folder / "mask.pack"), byref(plan)) == 0
        addresses = [c_void_p(mirror.address(tensor, tensor is out)) for tensor in tensors]
        workspace = c_void_p(mirror.allocate(2**24)), c_uint64(2**24)
        assert functions.attend(plan, *addresses, names["window"], *workspace) == 0
        mirror.copy_back()
    functions.attune_plan_destroy(plan)
    return out


@pytest.mark.skipif(HAS_GPU, reason="the page tunes for a simulated chip")
def test_the_functions_page_takes_a_mask_from_python_to_a_pack_and_to_c(tmp_path):
    page = (DOCS / "functions.md").read_text()
    (program,), commands, (source,) = (
        re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) for language in ("python", "sh", "c")
    )
    (tmp_path / "mask.py").write_text(program)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(find_command().parent), os.environ["PATH"]])
    # Each run of Python takes seconds, so only the one that records is kept, and the pack is used below.
    lines = [line for line in "".join(commands).splitlines() if "python" not in line or "RECORD" in line]
    script = "\n".join(lines).replace("--budget 10", "--budget 1")
    run = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert f"```text\n{run.stdout.splitlines()[0]}\n```" in page

    names = {}
    with attune.configure(simulator="mi300x", pack=tmp_path / "mask.pack", generate=False):
        exec(program, names)
    places = torch.arange(384)
    keep = names["in_document"](0, 0, places[:, None], places)
    expected = attend_dense(*(names[name].transpose(1, 2) for name in "qkv"), keep=[keep])
    for out in (names["out"], _attend_from_c(source, tmp_path, names)):
        assert_right(out.transpose(1, 2), None, expected)
