# The front door for compiled code.

from hans.codec.common._arena cimport SCRATCH_SIZE
from hans.codec.common._buffers cimport MAX_SEGMENT
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._kernels cimport MAX_DOT_VECTORS, Dot
from hans.codec.frame._frame cimport Frame, read_frame
from hans.codec.frame._frame_set cimport FrameSet, Range
from hans.codec.frame._frame_writer cimport Cut, FrameWriter, cut_for
from hans.codec.segment._product cimport arrange_factors
