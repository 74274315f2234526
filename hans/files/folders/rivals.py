"""Which files a loader would take together with a folder's new weights, or in their place.

Only these are deleted to make way, besides files of the same name. Any other may be somebody's only copy.
"""

import os
import re
from collections import Counter

from hans.files.folders.names import folded, has_weight_suffix

_SHARD_NUMBER = re.compile(r"-\d+-of-(\d+)")
_INDEX = re.compile(r"(.+)(\.\w+)\.index(.*)\.json")  # such as model.safetensors.index.fp16.json
# transformers, diffusers and peft load the second if both are there; the third describes either.
_PREFERRED = (
    ("pytorch_model.bin", "model.safetensors", "config.json"),
    ("diffusion_pytorch_model.bin", "diffusion_pytorch_model.safetensors", "config.json"),
    ("adapter_model.bin", "adapter_model.safetensors", "adapter_config.json"),
)


class Rivals:
    """Of a result that has these `names`, whose weight files all have `suffix` added."""

    def __init__(self, names: set[str], suffix: str) -> None:
        self._suffix = suffix
        counts = Counter(
            (self._family(name), _shard_count(name)) for name in names if has_weight_suffix(name)
        )
        # Some of a model's shards replace no model: they may be on their way to join the rest.
        self._families = {family for (family, total), count in counts.items() if count >= total}
        for folder, file in list(self._families):
            for new, preferred, config in _PREFERRED:
                if file == new + suffix and os.path.join(folder, config) in names:
                    self._families.add((folder, preferred + suffix))

    def __contains__(self, name: str) -> bool:
        return self._family(name) in self._families

    def _family(self, name: str) -> tuple[str, str]:
        """The same for a model's one file, its shards and their index, which is never compressed."""
        folder, file = os.path.split(name)
        file = _SHARD_NUMBER.sub("", folded(file))
        if index := _INDEX.fullmatch(file):
            stem, extension, variant = index.groups()
            file = stem + variant + extension + self._suffix
        return folder, file


def _shard_count(name: str) -> int:
    number = _SHARD_NUMBER.search(folded(os.path.basename(name)))
    return int(number[1]) if number else 1
