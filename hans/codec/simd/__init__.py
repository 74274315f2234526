"""The vector loops, and the choice among their instruction sets."""

from hans.codec.simd._dispatch import available, current, select
