"""A folder's manifest, beside the members of a stored folder. One part: its JSON."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from fuzz import parts
from fuzz.checks import MAX_OUTPUT, attempt
from hans import decompress_file
from hans.files.folders.manifest import parse_manifest
from hans.files.folders.members import check_members, find_member
from hans.files.folders.names import MANIFEST
from tests.golden.makers.listed_folder import FOLDER
from tests.reference.conventions import crc
from tests.reference.folder import KEYS, read_manifest


def run(data):
    options, (text, *_) = parts.split(data)
    text = text if options & parts.AS_IT_IS else _sealed(text)
    if not attempt(parse_manifest, text, "the manifest"):
        return
    read_manifest(text)  # what hans accepts, the format allows
    with tempfile.TemporaryDirectory() as name:
        room = Path(name).resolve()
        folder, result = shutil.copytree(FOLDER, room / "folder"), room / "result"
        (folder / MANIFEST).write_bytes(text)
        attempt(find_member, folder / "snapshot", "model.npy")
        attempt(check_members, folder, ["blobs/weights.hans"])
        with suppress(OSError):  # such as a name too long for the file system
            attempt(decompress_file, folder, result, threads=1, max_output_size=MAX_OUTPUT)
        assert set(room.iterdir()) <= {folder, result}
        assert all(path.resolve().is_relative_to(result) for path in result.rglob("*"))


def _sealed(text):
    try:
        fields = json.loads(text)
        checked = "".join(f"{member[key]}\0" for member in fields["members"] for key in KEYS[member["kind"]])
        return json.dumps(fields | {"check": crc(checked.encode("utf-8", "surrogateescape"))}).encode()
    except (ValueError, LookupError, TypeError, RecursionError):
        return text


def seeds():
    text = (FOLDER / MANIFEST).read_bytes()
    yield parts.join(parts.AS_IT_IS, text)
    yield parts.join(0, text)
    yield parts.join(0, json.dumps(json.loads(text) | {"_later": 1}).encode())
