/* Without weights, a block's own scales still tell something of its other bits. These loops take that out. */

/* Where Q8_0's step is a bfloat16 over 127, its low three bits follow from the next seven. This clears them. */
INLINE void flip_low_bits(uint16_t *d, int count) {
    for (int i = 0; i < count; i++) d[i] ^= ((d[i] & 0x3F8) + 64) >> 7 & 7;
}

/* Quants gather round the one that stands for zero, which a minimum moves from group to group. */
INLINE void centre_quants(const BlockLayout *layout, int blocks, int is_joining, Tile *tile) {
    int size = layout->group, groups = blocks * layout->values / size;
    float step[MAX_GROUPS], depth[MAX_GROUPS];
    uint8_t move[MAX_GROUPS], mask = (1 << quant_bits(layout)) - 1;
    find_steps(layout, tile, blocks, step, depth);
    for (int g = 0; g < groups; g++) move[g] = nearest(depth[g] / divisor(step[g])) * (is_joining ? 1 : -1);
    for (int g = 0; g < groups; g++)
        for (int at = g * size; at < (g + 1) * size; at += 16)
            *(Bytes *)(tile->quants + at) = (*(Bytes *)(tile->quants + at) + move[g]) & mask;
}

INLINE void centre_tile(const BlockLayout *layout, int blocks, int is_joining, Tile *tile) {
    if (layout->type == Q8_0) flip_low_bits(tile->d, blocks);
    if (layout->m_at) centre_quants(layout, blocks, is_joining, tile);
}
