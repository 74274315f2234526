"""The benchmark must work when a GPU is at hand, which is seldom."""

from functools import partial

import pytest
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

from benchmarks import gpu
from benchmarks.repeated_calls import normal_weights


@pytest.fixture(scope="module")
def cases():
    return list(gpu.cases(normal_weights(1 / 16)))


def test_every_case_gives_the_cpus_result(cases):
    assert [case.name for case in cases if not case.is_right()] == []


def test_a_wrong_result_gets_no_figure_and_stops_no_other_row(cases, capsys):
    copy = cases[0]
    wrong = gpu.Case("wrong", copy.call, lambda: False, 1)
    assert gpu.print_rows([wrong, copy], partial(gpu.time_calls, nbytes=2**16, seconds=0)) == [wrong]
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("| wrong | FAILED")
    assert second.startswith("| device-to-device copy | 100.00% |")


def test_kernel_times_leave_out_the_host_and_the_link():
    events = [
        FunctionEvent(0, name, 0, start_us=10, end_us=end, device_type=device)
        for name, end, device in [
            ("cuLaunchKernel", 99, DeviceType.CPU),
            ("Memcpy HtoD (Pageable -> Device)", 99, DeviceType.CUDA),
            ("Memcpy DtoD (Device -> Device)", 11, DeviceType.CUDA),
            ("hans_decode", 12, DeviceType.CUDA),
            ("hans_decode", 13, DeviceType.CUDA),
        ]
    ]
    assert gpu.kernel_microseconds(events) == {"hans_decode": 5, "Memcpy DtoD (Device -> Device)": 1}
