"""The signatures, sizes and error codes in docs/hans-encode.md are those of the code."""

import inspect
import math
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import hans
from hans import aclnn
from tests.helpers import assert_same, weights

PAGE = (Path(__file__).parents[2] / "docs/hans-encode.md").read_text()


def table(heading):
    lines = re.search(rf"# {heading}\n.*?\|---\|\n(.*?)\n\n", PAGE, re.DOTALL)[1].splitlines()
    return [[cell.strip().replace("`", "") for cell in line.strip("|").split("|")] for line in lines]


CODES = {name: int(code) for code, name, _ in table("Error codes")}
MISSING, INVALID = CODES["ACLNN_ERR_PARAM_NULLPTR"], CODES["ACLNN_ERR_PARAM_INVALID"]


def sizes(n, s, t):
    names = {"n": n, "s": s, "t": t, "ceil": math.ceil}
    return {buffer: eval(formula, names) for buffer, _, formula, _ in table("Sizes")}


def arguments(x, reshuff=False):
    """Of phase one of encoding and of decoding, in the least room that the page allows."""
    size = sizes(x.size, x.itemsize, 1)
    var_size = size["fixed and var together"] - size["fixed"]
    mantissa, fixed, var = (np.zeros(n, np.uint8) for n in (size["mantissa"], size["fixed"], var_size))
    pdf, out = np.zeros(size["pdf"], np.uint8).view(np.int32), np.zeros(size["decode's out"], np.uint8)
    return [x, pdf, True, reshuff, mantissa, fixed, var], [
        mantissa,
        fixed,
        var,
        pdf,
        reshuff,
        out.view(x.dtype),
    ]


def code_of(function, given, place=None, value=None):
    with pytest.raises(hans.ParameterError) as caught:
        function(*(value if index == place else argument for index, argument in enumerate(given)))
    return caught.value.code


def test_signatures():
    rows = table("Porting Ascend code")
    assert len(rows) == 6
    for _, call in rows:
        name = call.partition("(")[0]
        signature = inspect.signature(attrgetter(name.removeprefix("hans."))(hans))
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        assert call == f"{name}{inspect.Signature(bare)}"


def test_the_example_follows_the_formulas():
    assert {row[0]: int(row[3].replace(",", "")) for row in table("Sizes")} == sizes(1 << 20, 2, 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("n", "threads", "reshuff"), [(32768, 2, False), (131136, 9, True), (400000, 3, False)]
)
def test_the_stated_sizes_hold_noise(dtype, n, threads, reshuff):
    x = np.frombuffer(np.random.default_rng(0).bytes(n * dtype().itemsize), dtype)
    stated, (encoding, decoding) = sizes(n, x.itemsize, threads), arguments(x, reshuff)
    assert hans.encode_bound(n) == stated["fixed and var together"]
    size, executor = aclnn.hans_encode_get_workspace_size(*encoding, threads=threads)
    assert size == stated["encode's workspace"]
    aclnn.hans_encode(bytearray(size), size, executor)
    size, executor = aclnn.hans_decode_get_workspace_size(*decoding, threads=threads)
    assert size == stated["decode's workspace"]
    aclnn.hans_decode(bytearray(size), size, executor)
    assert_same(decoding[-1], x)


def test_the_workspace_stops_growing_with_the_threads():
    x = np.broadcast_to(np.float32(0), 20_000_000)
    size, _ = aclnn.hans_encode_get_workspace_size(*arguments(x)[0], threads=1000)
    assert size == sizes(x.size, 4, 1000)["encode's workspace"]


def test_no_other_size_will_do():
    encoding, decoding = arguments(weights(32768, np.float32))
    for place, change in [(1, -1), (1, 1), (4, -1), (4, 1), (6, -1)]:
        resized = np.resize(encoding[place], encoding[place].size + change)
        assert code_of(aclnn.hans_encode_get_workspace_size, encoding, place, resized) == INVALID
    roomy = [*encoding[:6], np.zeros(1 << 16, np.uint8)]
    assert code_of(aclnn.hans_encode_get_workspace_size, roomy, 5, encoding[5][:-1]) == INVALID
    assert code_of(aclnn.hans_decode_get_workspace_size, decoding, 5, np.zeros(32832, np.float32)) == INVALID


def test_error_codes():
    encoding, decoding = arguments(weights(32768, np.float16))
    for place in range(len(encoding)):
        assert code_of(aclnn.hans_encode_get_workspace_size, encoding, place, None) == MISSING
    for place in (0, 1, 5):
        assert code_of(aclnn.hans_decode_get_workspace_size, decoding, place, None) == MISSING
    aclnn.hans_decode_get_workspace_size(*decoding[:2], None, None, None, decoding[5])
    for place, value in [(0, np.zeros(32768)), (4, bytes(32768)), (5, encoding[6]), (2, encoding[1])]:
        assert code_of(aclnn.hans_encode_get_workspace_size, encoding, place, value) == INVALID

    size, executor = aclnn.hans_encode_get_workspace_size(*encoding)
    running = [bytearray(size), size, executor]
    assert [code_of(aclnn.hans_encode, running, place, None) for place in (0, 2)] == [MISSING, MISSING]
    assert code_of(aclnn.hans_encode, running, 1, size - 1) == INVALID
    assert code_of(aclnn.hans_decode, running) == INVALID
    aclnn.hans_encode(*running)
    assert code_of(aclnn.hans_encode, running) == INVALID

    size, executor = aclnn.hans_decode_get_workspace_size(*decoding[:4], True, decoding[5])
    assert code_of(aclnn.hans_decode, [bytearray(size), size, executor]) == INVALID


def test_the_pdf_in_out_is_overwritten_unless_statistic_is_false():
    x, pdf = weights(32768, np.float16), np.ones(256, np.int32)
    hans.encode(x, False, out=(pdf, None, None, None))
    assert pdf.sum() == 256
    hans.encode(x, out=(pdf, None, None, None))
    assert pdf.sum() == x.size
