"""Tests and measures hans on a GPU, within eight minutes, and writes each result as it comes.

It needs a Python that has torch with CUDA, and the wheels from gpu_pack. It uses no network, compiler or
make, and installs only into a temporary folder.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / "build" / "gpu-wheels"
MANIFEST = "packed.json"
TEST_PACKAGES = ["pytest>=8", "hypothesis>=6.100", "google-crc32c>=1.5"]

SECONDS = 480
# Of the time that is left, so that a step that hangs leaves some for the others.
SHARES = {
    "install": 0.25,
    "self-test": 0.7,
    "benchmark": 0.5,
    "threads": 0.3,
    "tests": 0.65,
    "sanitizer": 0.3,
    "memcheck": 0.5,
    "racecheck": 0.6,
    "synccheck": 1,
}
CLOSING_SECONDS = 10  # to stop the last step, and to clear up
GRACE_SECONDS = 4  # for pytest to report, once it is interrupted
PASSED, SKIPPED, FAILED, UNFINISHED = "passed", "skipped", "FAILED", "OUT OF TIME"

ON_GPU = [sys.executable, "-m", "tests.platforms.gpu_step"]
PYTEST = [*ON_GPU, "pytest", "-v", "--tb=short", "-rfE"]
SANITIZED_TESTS = "(same_bytes and torch) or any_pdf or ragged or every_dtype"
FIRST_ALLOCATION = "import torch; torch.empty(1, device='cuda'); torch.cuda.synchronize()"


class Steps:
    """Runs commands in `tree`, each for its share of the time, and keeps their output in `results`."""

    def __init__(self, tree: Path, results: Path, seconds: float) -> None:
        self.tree, self.results, self.environment = tree, results, dict(os.environ, PYTHONUNBUFFERED="1")
        self.outcomes: dict[str, str] = {}
        self._start = time.monotonic()
        self._end = self._start + seconds - CLOSING_SECONDS
        results.mkdir(parents=True, exist_ok=True)
        for name in (*SHARES, "summary"):  # an earlier run's must not pass for this one's
            (results / f"{name}.txt").unlink(missing_ok=True)

    def run(self, name: str, command: Sequence[object], *, log: str = "", is_long: bool = False) -> str:
        """Shows the output as it comes, or only the end of a long one."""
        now = time.monotonic()
        if now >= self._end:
            return UNFINISHED
        deadline = now + SHARES[name] * (self._end - now)
        path = self.results / f"{log or name}.txt"
        with path.open("ab") as output, path.open(errors="replace") as written:
            if log:
                os.write(output.fileno(), f"\n== {name}\n".encode())
            written.seek(0, os.SEEK_END)
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.tree,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=os.setpgrp,
            )
            try:
                while not has_ended(process, 0.05) and time.monotonic() < deadline:
                    if not is_long:
                        print(written.read(), end="", flush=True)
                status = process.poll()
            finally:
                stop(process)
            print(*written.readlines()[-15 if is_long else 0 :], sep="", end="", flush=True)
        return UNFINISHED if status is None else FAILED if status else PASSED

    def record(self, name: str, outcome: str, reason: str = "") -> bool:
        self.outcomes[name] = outcome
        line = f"{time.monotonic() - self._start:4.0f} s  {name}: {outcome}{reason and ', as '}{reason}"
        with (self.results / "summary.txt").open("a") as summary:
            print(line, file=summary)
        print(f"\n== {line}\n", flush=True)
        return outcome == PASSED

    def check(self, name: str, command: Sequence[object], *, log: str = "", is_long: bool = False) -> bool:
        return self.record(name, self.run(name, command, log=log, is_long=is_long))


def has_ended(process: subprocess.Popen[bytes], within: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(within)
    return process.returncode is not None


def stop(process: subprocess.Popen[bytes]) -> None:
    """With its children. One that is stuck in the driver may outlast even SIGKILL, and is left behind."""
    for number, seconds in ((signal.SIGINT, GRACE_SECONDS), (signal.SIGKILL, 1)):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        has_ended(process, seconds)


def compiled_sources_digest() -> str:
    sources = [ROOT / "setup.py", *(ROOT / "hans").rglob("*"), *(ROOT / "ops").rglob("*")]
    digest = hashlib.sha256()
    for path in sorted(sources):
        if path.suffix in (".pyx", ".pxd", ".c", ".h") or path.parent == ROOT:
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


def packed_hans(wheels: Path) -> Path:
    """The wheel, if it suits this Python and this checkout."""
    version = "{}.{}".format(*sys.version_info)
    advice = f"on a machine with a network, run: python3 -m tests.platforms.gpu_pack --python {version}"
    if not (wheels / MANIFEST).exists():
        sys.exit(f"{wheels} has no packed wheels; {advice}")
    packed = json.loads((wheels / MANIFEST).read_text())
    if (packed["python"], packed["machine"]) != (version, os.uname().machine):
        ours = f"{version} on {os.uname().machine}"
        sys.exit(f"the wheels are for Python {packed['python']} on {packed['machine']}, not {ours}; {advice}")
    if packed["sources"] != compiled_sources_digest():
        sys.exit(f"hans's C or Cython has changed since the wheels were packed; {advice}")
    return next(wheels.glob("hans_codec-*.whl"))


def lay_out(tree: Path, wheel: Path) -> None:
    """Only the extension modules are the wheel's, so a change to a kernel or to Python needs no packing."""
    for folder in ("hans", "tests", "benchmarks"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    shutil.copy(wheel.with_name(MANIFEST), tree)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tree, [name for name in archive.namelist() if name.endswith(".so")])


def install(steps: Steps, wheel: Path) -> str:
    """Only what this Python lacks: its own NumPy, bindings and NVRTC are the ones to be tested."""
    site, plan = steps.tree / "site", steps.tree / "plan.json"
    pip = [
        sys.executable,
        next(wheel.parent.glob("pip-*.whl")) / "pip",
        "install",
        "--isolated",
        "--no-index",
    ]
    wanted = ["--find-links", wheel.parent, f"{wheel}[cuda]", *TEST_PACKAGES]
    steps.environment["PIP_CONFIG_FILE"] = os.devnull
    outcome = steps.run("install", [*pip, "--quiet", "--dry-run", "--report", plan, *wanted])
    if outcome != PASSED:
        return outcome
    planned = {item["metadata"]["name"]: item for item in json.loads(plan.read_text())["install"]}
    missing = [item["download_info"]["url"] for name, item in planned.items() if name != "hans-codec"]
    if not missing:
        return PASSED
    steps.environment["PYTHONPATH"] = prepended(site, "PYTHONPATH")
    options = ["--no-deps", "--no-compile", "--root-user-action=ignore", "--target", site]
    return steps.run("install", [*pip, *options, *missing])


def prepended(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def build_emulator(steps: Steps) -> str:
    steps.environment |= {
        "HANS_TEST_EMULATED": "1",
        "LD_LIBRARY_PATH": prepended(steps.tree, "LD_LIBRARY_PATH"),
    }
    flags = "-std=c++17 -O1 -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 -fno-strict-aliasing"
    files = "-fcf-protection=none -Ihans/cuda/kernels tests/cuda/emulator/driver.cpp -o libcuda.so.1"
    return steps.run("install", ["g++", *flags.split(), *files.split()])


def sanitize(steps: Steps) -> None:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        steps.record("sanitizer", SKIPPED, "compute-sanitizer is not installed")
        return
    # A caching allocator would hide where each buffer ends. hans asks about pageable memory on purpose.
    steps.environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    sanitizer = [program, "--error-exitcode", "1", "--report-api-errors", "no"]
    # No code of hans runs here, so a failure is the machine's: some virtual ones hide what the tool needs.
    outcome = steps.run("sanitizer", [*sanitizer, sys.executable, "-c", FIRST_ALLOCATION])
    if outcome == FAILED:
        steps.record("sanitizer", SKIPPED, "compute-sanitizer refuses this device")
        return
    for tool in ("memcheck", "racecheck", "synccheck"):
        chosen = f"{SANITIZED_TESTS} or damage" if tool == "memcheck" else SANITIZED_TESTS
        tests = [*PYTEST, "--exitfirst", "tests/cuda", "-k", chosen]
        steps.check(tool, [*sanitizer, "--tool", tool, *tests], log="sanitizer", is_long=True)


def run_all(steps: Steps, wheel: Path, is_emulated: bool) -> None:
    steps.environment |= {
        "HANS_TEST_GPU": "1",
        "HANS_TEST_COMPILED": str(steps.tree),
        "HF_HUB_OFFLINE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    outcome = install(steps, wheel)
    if is_emulated and outcome == PASSED:
        outcome = build_emulator(steps)
    if not steps.record("install", outcome):
        return
    sizes = ["--mebibytes", "0.25", "1", "--seconds", "0"] if is_emulated else []

    is_trusted = steps.check("self-test", [*ON_GPU, "tests.platforms.gpu_self_test"])
    for name, command in (
        ("benchmark", [*ON_GPU, "benchmarks.gpu", *sizes]),
        ("threads", [sys.executable, "-m", "benchmarks.threads", *sizes]),
        ("tests", [*PYTEST, "tests/cuda"]),
    ):
        if not is_trusted and name != "threads":  # hans would refuse the GPU again
            steps.record(name, SKIPPED, "the self-test did not pass")
        else:
            steps.check(name, command, is_long=name == "tests")
    sanitize(steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, default=WHEELS, help="the folder that gpu_pack filled")
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--minutes", type=float, default=SECONDS / 60, help="for all the steps together")
    parser.add_argument("--emulated", action="store_true", help="rehearse without a GPU; needs g++")
    options = parser.parse_args()
    wheel = packed_hans(options.wheels.resolve())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the step is stopped too
    with tempfile.TemporaryDirectory(prefix="hans-gpu-check-") as tree:
        steps = Steps(Path(tree), options.results, 60 * options.minutes)
        lay_out(steps.tree, wheel)
        run_all(steps, wheel, options.emulated)
    print(f"{(steps.results / 'summary.txt').read_text()}\nThe results are in {steps.results}")
    return 0 if set(steps.outcomes.values()) <= {PASSED, SKIPPED} else 1


if __name__ == "__main__":
    sys.exit(main())
