"""A wheel is built with headers that are older than the kernels which it runs on."""

import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "hans/core/memory.pyx"


@pytest.mark.parametrize(
    ("system", "call"), [("-D__linux__", "madvise(a, b, 23)"), ("-U__linux__", "((void)0)")]
)
def test_pages_are_populated_on_linux_whatever_its_headers_define(system, call):
    macros = SOURCE.read_text().split('"<sys/mman.h>"')[1].split('"""')[1]
    text = macros + "\nmadvise_populate(a, b)"
    result = subprocess.run(
        ["cc", "-E", "-P", system, "-"], input=text, text=True, capture_output=True, check=True
    )
    assert result.stdout.strip() == call
