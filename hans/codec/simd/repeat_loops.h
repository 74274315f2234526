/* Fingerprints, for the search for repeats. */

INLINE size_t fingerprint_of(int words, const uint8_t *data, size_t chunks, size_t chunk_size, int stride,
                             uint32_t last_mask, uint32_t *prints) {
    for (size_t chunk = 0; chunk < chunks; chunk++, data += chunk_size)
        for (int lane = 0; lane < 32; lane += VECTOR_BYTES) {
            U32 least = splat32(UINT32_MAX);
            for (int offset = lane; offset < lane + 4; offset += stride)
                for (size_t i = offset; i < chunk_size; i += 32) {
                    U32 hash = splat32(1);
                    for (int k = 0; k < words - 1; k++) {
                        hash = (hash + (U32)load(data + i + 4 * k)) * 0x9e3779b1;
                        hash ^= hash >> 16;
                    }
                    hash += (U32)load(data + i + 4 * (words - 1)) & last_mask;
                    hash = hash * 0x85ebca6b | 1;
                    least = min32(least, hash + (U32)(hash == least));
                }
            store(prints + 8 * chunk + lane / 4, (U8)least);
        }
    return chunks;
}

KERNEL size_t fingerprint(const uint8_t *data, size_t chunks, size_t chunk_size, int stride, int gram,
                          uint32_t *prints) {
    int words = (gram + 3) / 4;
    uint32_t last_mask = UINT32_MAX >> 8 * (4 * words - gram);
    if (words == 1) return fingerprint_of(1, data, chunks, chunk_size, stride, last_mask, prints);
    if (words == 2) return fingerprint_of(2, data, chunks, chunk_size, stride, last_mask, prints);
    return fingerprint_of(words, data, chunks, chunk_size, stride, last_mask, prints);
}
