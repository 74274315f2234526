from libc.stdint cimport uint8_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer
from hans.codec.common._kernels cimport Tier
from hans.codec.entropy._tier_table cimport TierTable

cdef void write_tiers(Writer* writer, const TierTable* table, const uint8_t* values, size_t n) noexcept nogil
# Decodes all but the first tier, which is left in `top`.
cdef bint open_tiers(Tier* top, int header, Reader* reader, Arena* arena, size_t n) noexcept nogil
# Writes whole groups, however few values the last one has.
cdef bint decode_tier(Tier* tier, uint8_t* values, size_t n) noexcept nogil
