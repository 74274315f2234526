import os
import threading

import pytest

from hans.core.cpus import cgroup_cpus
from hans.core.pool import run_tasks
from tests.helpers import run_python


def test_tasks_run_once_each_on_several_threads():
    together, seen = threading.Barrier(3, timeout=30), []

    def task(index, worker):
        if index < 3:
            together.wait()
        seen.append((index, worker))

    run_tasks(task, 200, threads=3)
    assert sorted(index for index, _ in seen) == list(range(200))
    assert {worker for _, worker in seen} == {0, 1, 2}


def test_first_error_is_raised_and_nested_jobs_run():
    def task(index, _worker):
        run_tasks(lambda inner, _: 1 / (index < 5 or inner), 2, threads=2)

    with pytest.raises(ZeroDivisionError):
        run_tasks(task, 50, threads=2)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/seen/only/outside", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_cpus(str(tmp_path / "membership"), str(tmp_path)) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_default_thread_count_follows_affinity():
    code = """
        import os, threading, hans
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        hans.compress(bytes(4_000_000))
        print(threading.active_count())
    """
    assert run_python(code) == "1"
