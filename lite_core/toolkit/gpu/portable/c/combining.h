// A scatter's REDUCTION: a sum, a product, a maximum or a minimum.
static inline out_t combine(out_t total, out_t update) {
    if (REDUCTION == 0) return total + update;
    if (REDUCTION == 1) return 1u * total * update;  // a narrow type would otherwise become a signed int
    return (REDUCTION == 2 ? total > update : total < update) || total != total ? total : update;
}
