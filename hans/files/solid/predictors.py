"""Finds the weights that a GGUF file's blocks were quantised from.

Blocks have no signature to compare, so names and sizes suggest the candidates, and a trial decides.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from hans.files.container.quantised.planning import Blocks, blocks_of, label_of, size_of
from hans.files.container.quantised.writing import predicted_share
from hans.files.io.sources import Source
from hans.files.solid.parts import Content, File, Part

_TRIAL = 16 << 10  # values
_MAX_CANDIDATES = 32
_MAX_TRIALS = 3  # for one pair of files and of types; the rest are taken to do as well


class Predictors:
    def __init__(self, parts: list[Part], stored: Callable[[File], Source]) -> None:
        self._stored = stored
        self._namesakes: dict[str, dict[Content, str]] = defaultdict(dict)
        self._trials: dict[tuple[File, str, File, str], list[float]] = defaultdict(list)
        for part in parts:
            if not part.is_gap and (label := label_of(part.block)):
                self._namesakes[part.block.name][part.content] = label

    def offers(self, part: Part, source: Source, max_depth: int) -> Iterator[tuple[Content, str, float]]:
        """Each with the type of its weights, and the share of their size that the blocks would then take."""
        if not (blocks := blocks_of(part.block)):
            return
        values = part.block.nbytes // blocks.size * blocks.values
        candidates = [
            (content, content.holder, label)
            for content, label in self._namesakes[part.block.name].items()
            if content.holder and content.depth <= max_depth
            if label != blocks.label and content.holder.block.nbytes == size_of(label, values)
        ]
        for content, holder, label in candidates[:_MAX_CANDIDATES]:
            trials = self._trials[part.file, blocks.label, holder.file, label]
            if len(trials) < _MAX_TRIALS:
                trials.append(self._try(blocks, source, values, holder, label))
            yield content, label, sum(trials) / len(trials)

    def _try(self, blocks: Blocks, source: Source, values: int, holder: Part, label: str) -> float:
        start = max(values - _TRIAL, 0) // (2 * _TRIAL) * _TRIAL

        def read(file: Source, offset: int, label: str) -> memoryview:
            first, size = size_of(label, start), size_of(label, min(values - start, _TRIAL))
            return memoryview(file.read(offset + (first or 0), size or 0))

        weights = read(self._stored(holder.file), holder.block.offset, label)
        return predicted_share(blocks, read(source, blocks.offset, blocks.label), label, weights)
