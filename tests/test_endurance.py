"""Large inputs, many calls, many threads, fork and Ctrl-C."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hans
from tests.helpers import LEVELS, assert_same, noise, round_trip, run_python, weights

MARK = 5000


def marked_zeros(size):
    """Untouched pages cost no memory. The marks lie on both sides of where 32-bit offsets wrap."""
    x, marks = np.zeros(size, np.uint8), [0, 2**31 - 2 * MARK, size - MARK]
    for seed, start in enumerate(marks):
        x[start : start + MARK] = noise(MARK, seed)
    return x, marks


def assert_marked(restored, x, marks):
    assert restored.shape == x.shape
    assert all((restored[start : start + MARK] == x[start : start + MARK]).all() for start in marks)
    assert np.count_nonzero(restored) == sum(np.count_nonzero(x[start : start + MARK]) for start in marks)


@pytest.mark.parametrize("size", [2**31 + 1, 2**32 + 1])
def test_frames_beyond_32_bits(size):
    x, marks = marked_zeros(size)
    assert_marked(hans.decompress(hans.compress(x)), x, marks)


def test_the_operator_beyond_32_bits():
    x, marks = marked_zeros(2**32 + 2**16)
    pdf, *buffers = hans.encode(x.view(np.float16))
    assert pdf[0, 0] == pdf.max() > 2**30  # the count itself does not fit
    assert_marked(hans.decode(*buffers).view(np.uint8), x, marks)


def test_files_beyond_32_bits(tmp_path):
    x, marks = marked_zeros(2**32 + 2**16)
    after = x[:MARK].view(np.int8)[::-1]
    hans.save_file({"a": x, "b": after}, tmp_path / "m.hans", level="fast")
    with hans.safe_open(tmp_path / "m.hans") as file:
        assert_same(file.get_tensor("b"), after)
        for start in marks:
            assert_same(file.get_slice("a")[start : start + MARK], x[start : start + MARK])


def test_round_trips_hold_on_to_nothing():
    data = bytearray(weights(20_000).tobytes())
    round_trip(data, dtype="bfloat16")
    tracemalloc.start()
    for _ in range(1000):
        round_trip(data, dtype="bfloat16")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000
    data.extend(b"resizable again")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_process_stays_flat_over_10000_round_trips(tmp_path):
    code = """
        import contextlib, io, os, sys, numpy as np, hans
        x = np.random.default_rng(0).normal(size=32768).astype("f2")
        repeats, damaged = np.resize(x[:99], 5000), hans.compress(x)[:-1] + b"?"
        hans.save_file({"x": x}, sys.argv[1])

        def usage(trips):
            for trip in range(trips):
                hans.decompress(hans.compress(x, base=x[::-1] if trip % 5 == 0 else None), base=x[::-1])
                hans.decompress(hans.compress(repeats, level="small"))
                hans.decode(*hans.encode(x)[1:])
                if trip % 5 == 0:
                    hans.load_file(sys.argv[1])
                with contextlib.suppress(hans.CorruptDataError):
                    hans.decompress(damaged)
            with open("/proc/self/statm") as statm:
                resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return resident, len(os.listdir("/proc/self/fd"))

        before, after = usage(500), usage(10_000)
        print(after[0] - before[0], after[1] - before[1])
    """
    bytes_gained, files_left_open = map(int, run_python(code, tmp_path / "m.hans").split())
    assert bytes_gained < 1 << 20  # a hundred bytes a trip
    assert files_left_open == 0


def test_eight_threads_at_once(tmp_path):
    def work(seed):
        x = np.concatenate([weights(400_000, seed=seed), np.resize(weights(500), 200_000)])
        blobs, path = set(), tmp_path / f"{seed}.hans"
        for _ in range(4):
            blobs.add(round_trip(x, level=LEVELS[seed % 2], threads=3))
            assert_same(hans.decode(*hans.encode(x, threads=3)[1:], threads=3), x)
            hans.save_file({"x": x}, path, threads=3)
            assert_same(hans.load_file(path, threads=3)["x"], x)
            assert_same(hans.ops.gather(hans.CompressedTensor(x), np.arange(0, x.size, 999)), x[::999])
        return blobs

    with ThreadPoolExecutor(8) as callers:
        assert [len(blobs) for blobs in callers.map(work, range(8))] == [1] * 8


def test_fork_after_use_and_during_use(tmp_path):
    code = """
        import os, sys, threading, numpy as np, hans
        x = np.random.default_rng(0).normal(size=1_000_000).astype("f4")
        blob, stream = hans.compress(x, threads=3), hans.Stream()
        stream.synchronize()
        hans.save_file({"x": x}, sys.argv[1])
        file = hans.safe_open(sys.argv[1], threads=3)
        work = lambda: hans.compress(file.get_tensor("x"), threads=3)
        threading.Thread(target=lambda: any(not work() for _ in range(10**6)), daemon=True).start()
        for _ in range(10):
            if not os.fork():
                stream.synchronize()
                os._exit(int(work() != blob or (hans.decode(*hans.encode(x, threads=3)[1:]) != x).any()))
            print(os.wait()[1], end="")
    """
    assert run_python(code, tmp_path / "m.hans") == "0" * 10


LONG_CALLS = {
    "compress": ("pass", 'hans.compress(x, level="small", threads=2)'),
    "encode": (
        "pdf = hans.encode(row)[0]",
        "hans.encode(x, pdf=pdf, out=(None, out[: 3 * x.size], None, None))",
    ),
    "decompress": (
        "blob = hans.compress(np.broadcast_to(np.uint8(1), out.shape))",
        "hans.decompress(blob, out=out)",
    ),
    "save_file": ("pass", 'hans.save_file({"x": x}, "m.hans")'),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_and_leaves_hans_usable(name, tmp_path):
    prepare, call = LONG_CALLS[name]
    code = f"""
        import os, signal, sys, numpy as np, hans
        hans.compress, hans.encode, hans.save_file  # imported now, so that the signal comes in the call
        os.chdir(sys.argv[1])
        row = np.resize(np.random.default_rng(0).normal(size=3000).astype("f4"), 65536)
        x, out = np.broadcast_to(row, (12_000, 65536)), np.zeros(3 << 30, np.uint8)
        {prepare}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        try:
            {call}
        except KeyboardInterrupt:
            has_finished = out[3 * x.size - 64 :].any() or os.listdir()
            print(bool(has_finished), hans.decompress(hans.compress(bytes(10**6))) == bytes(10**6))
    """
    assert run_python(code, tmp_path) == "False True"
