"""A compressed folder, and its manifest."""

import functools
import json
import posixpath

from .container import read_container
from .conventions import Cursor, crc, require, require_known
from .features import meet

MANIFEST, MARK = "hans-manifest.json", "hans-unfinished.txt"
KEYS = {
    "folder": ["kind", "name"],
    "container": ["kind", "name", "size", "check"],
    "copy": ["kind", "name", "size", "check"],
    "link": ["kind", "name", "target"],
    "hard link": ["kind", "name", "target"],
}
TARGETS = {"link": ("folder", "container", "copy", "hard link"), "hard link": ("container", "copy")}


def read_folder(folder, base=None):
    """Returns the original files' bytes, by path. A link gives (its kind, the path of its target)."""
    require(not (folder / MARK).exists(), "the folder is finished")
    if not (folder / MANIFEST).exists():
        return _read_unlisted(folder, base)

    @functools.cache
    def original_of(name):
        return read_container((folder / name).read_bytes(), base, original_of).original

    files = {}
    for member in read_manifest((folder / MANIFEST).read_bytes()):
        kind, name = member["kind"], member["name"]
        if kind in TARGETS:
            files[name] = kind, member["target"]
        elif kind != "folder":
            path = folder / (f"{name}.hans" if kind == "container" else name)
            require(path.is_file(), "every listed file is there")
            data = path.read_bytes()
            files[name] = original_of(f"{name}.hans") if kind == "container" else data
            check = _index_checksum(data) if kind == "container" else crc(data)
            require(
                [len(data), check] in ([member["size"], member["check"]], member.get("_or")),
                "a file is the listed one",
            )
    return files


def read_manifest(text):
    manifest = json.loads(text)
    require_known(manifest["version"] == 1, "version", manifest["version"])
    _require_keys(manifest, ["format", "version", "check", "members"])
    require(manifest["format"] == "hans folder", "the manifest names its format")
    members, kinds, checked = manifest["members"], {}, ""
    for member in members:
        kind, name = member["kind"], member["name"]
        require_known(kind in KEYS, "kind", kind)
        _require_keys(member, KEYS[kind])
        require(all(part not in ("", ".", "..") for part in name.split("/")), "a name is a relative path")
        require(len(name) <= 4096 and "\0" not in name, "a name is short, and has no zero")
        require("/" not in name or kinds.get(posixpath.dirname(name)) == "folder", "its folder comes first")
        require(name not in kinds, "names differ")
        kinds[name] = kind
        checked += "".join(f"{member[key]}\0" for key in KEYS[kind])
    for member in members:
        if member["kind"] in TARGETS:
            require(kinds.get(member["target"]) in TARGETS[member["kind"]], "a link leads to a member")
            require(not member["name"].startswith(member["target"] + "/"), "a link is not within its target")
    require(len({_stored_name(member, members) for member in members}) == len(members), "stored names differ")
    require(
        crc(checked.encode("utf-8", "surrogateescape")) == manifest["check"], "the manifest has its check"
    )
    return members


def _stored_name(member, members):
    holder = member
    while "target" in holder:
        (holder,) = (other for other in members if other["name"] == holder["target"])
    return member["name"] + (".hans" if holder["kind"] == "container" else "")


def _require_keys(fields, keys):
    binding = {key for key in fields if not key.startswith("_")}
    require_known(binding <= set(keys), "key", binding - set(keys))
    require(binding == set(keys), "an object has every key")


def _index_checksum(container):
    position = Cursor(container[-20:]).u64()
    return Cursor(container[position + 11 :]).u32()


def _read_unlisted(folder, base):
    files = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name, data = path.relative_to(folder).as_posix(), path.read_bytes()
        if name.endswith(".hans"):
            meet("folder", "container")
            files[name.removesuffix(".hans")] = read_container(data, base).original
        else:
            meet("folder", "other file")
            files[name] = data
    return files
