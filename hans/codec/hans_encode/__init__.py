"""HansEncode and HansDecode: their buffers, slots and pdf, and what a GPU's kernels need of those."""

from hans.codec.hans_encode._argument_order import (
    DECODE_ORDER,
    check_flag_places,
    check_pdf_place,
    naming_swaps,
    wrong_order,
)
from hans.codec.hans_encode._calls import (
    HANS_DECODE,
    HANS_ENCODE,
    check_decode,
    check_flag,
    check_header,
    check_outputs,
    check_pdf,
    check_tensor,
    encode_bound,
    fitted_capacity,
    mantissa_size,
    name_buffers,
    prepare_decode,
    prepare_encode,
    view_buffers,
)
from hans.codec.hans_encode._offload import Destination, map_if_path
from hans.codec.hans_encode._operator_header import (
    MAX_HEADER,
    Header,
    header_size,
    make_header,
    probe_host,
    probe_positions,
)
from hans.codec.hans_encode._pdf import pdf_from_counts
from hans.codec.hans_encode._slots import (
    ELEMENT_MULTIPLE,
    MIN_ELEMENTS,
    layout_flags,
    segment_count,
    segment_values,
    whole_elements,
)
