"""Packs what gpu_check needs on a machine without a network: hans, built, and every wheel that it may lack.

That machine must have this one's kind of processor, and a glibc that is no older.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.platforms.gpu_check import MANIFEST, ROOT, TEST_PACKAGES, WHEELS, compiled_sources_digest

MEBIBYTE = 2**20
MAX_BYTES = 56 * MEBIBYTE  # with the checkout, under 64 MiB


def pack(version: str, folder: Path) -> None:
    python = subprocess.check_output(["tests/platforms/python.sh", version], cwd=ROOT, text=True).strip()
    packed = {
        "python": version,
        "machine": os.uname().machine,
        "sources": compiled_sources_digest(),
        "HANS_CFLAGS": os.environ.get("HANS_CFLAGS", ""),
    }
    with tempfile.TemporaryDirectory() as work:
        # setuptools would reuse objects from build/ that were compiled with other flags.
        settings = Path(work, "setup.cfg")
        settings.write_text(f"[build]\nbuild_base = {work}\n")
        environment = dict(os.environ, DIST_EXTRA_CONFIG=str(settings))

        def pip(*arguments: object) -> None:
            subprocess.run(
                [python, "-m", "pip", "--quiet", *map(str, arguments)], env=environment, check=True
            )

        pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        # NVRTC is too large, and comes with torch.
        pip("download", "--only-binary=:all:", "--dest", folder, f"{wheel}[cuda]", *TEST_PACKAGES, "pip")
    (folder / MANIFEST).write_text(json.dumps(packed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    ours = "{}.{}".format(*sys.version_info)
    parser.add_argument("--python", default=ours, help="the version on the GPU's machine, such as 3.12")
    version = parser.parse_args().python
    with tempfile.TemporaryDirectory() as folder:
        try:
            pack(version, Path(folder))
        except subprocess.CalledProcessError as error:  # the command has said why
            sys.exit(error.returncode)
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        if size > MAX_BYTES:
            sys.exit(f"the wheels take {size / MEBIBYTE:.1f} MiB, and may take {MAX_BYTES // MEBIBYTE}")
        shutil.rmtree(WHEELS, ignore_errors=True)
        shutil.copytree(folder, WHEELS)
    WHEELS.chmod(0o755)  # a temporary folder is private
    print(f"{WHEELS} has {size / MEBIBYTE:.1f} MiB of wheels for Python {version}")


if __name__ == "__main__":
    main()
