# The encoder's thresholds. _tuning.pyx gives each level's values, and the reason for each.
cdef struct Tuning:
    bint tries_all
    size_t min_columns, min_matrix, min_shared
    size_t settled_share, rarely_changed, often_changed_quarters, min_scaled, min_scaled_side
    size_t few_changed, tried_changed, small_share, min_class, class_octaves, nearly_settled_share
    size_t delta_sample, delta_loss
    int delta_floors
    size_t fill_sample, float_fill_share, integer_fill_share
    size_t stream_cost, context_cost, context_saving
    size_t glance, glance_bits, glance_flatness, plane_flatness, flatness
    size_t first_sample, narrow_sample, wide_sample, max_unseen, narrow_rarity, wide_rarity
    size_t tier_loss, tier_sample, tier_toll, min_tiered, repeat_window
    size_t narrow_loss, min_saving, min_plane_saving
    size_t min_narrow_64, min_narrow_128, min_wide_32, min_wide_64
    size_t min_coded, min_zstd, min_searched, plane_repeats, short_repeats, long_repeats, zstd_level

cdef const Tuning* tuning_for(object level) except NULL
