"""The codec, in host memory. These names, `hans_encode` and `compressed_tensor` are all that others may use.

Those two are not imported here, because they load NumPy.
"""

from hans.codec import simd
from hans.codec.common._checksum import checksum
from hans.codec.common._tuning import LEVELS, check_level
from hans.codec.frame._frame import Frame
from hans.codec.frame._frame_set import FrameSet
from hans.codec.frame._frame_writer import (
    FrameWriter,
    encode_frame,
    frame_bound,
    frame_header,
    segment_size_for,
)
from hans.codec.frame._header import (
    CONTAINER_MAGIC,
    FRAME_MAGIC,
    KINDS,
    OPERATOR_MAGIC,
    PATCH_MAGIC,
    raise_for_segment,
)
from hans.codec.frame._patcher import Patcher
