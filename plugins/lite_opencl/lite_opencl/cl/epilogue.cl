// What a layer does with its sums. Included by kernels whose arguments are `a`, `first`, `second` and `out`.
//
// With GENERATED, the host defines `epilogue(sum, first, second)`. Otherwise that is ramp(sum + first) + second.

static inline float finish_one(Ramp ramp, float sum, float first, float second) {
#if GENERATED
    return epilogue(sum, first, second);
#else
    return apply_ramp(ramp, sum + first) + second;
#endif
}

static inline float4 finish_four(Ramp ramp, float4 sum, float4 first, float4 second) {
    return (float4)(finish_one(ramp, sum.x, first.x, second.x), finish_one(ramp, sum.y, first.y, second.y),
                    finish_one(ramp, sum.z, first.z, second.z), finish_one(ramp, sum.w, first.w, second.w));
}

// Stores up to four of the `count` sums that remain in a row of `width`.
#define FINISH(sum, row, column, width, count, aligned)                                                   \
    store_some(out + (row) * (width) + (column),                                                          \
               finish_four(a.ramp, sum, load_operand(a.first_layout, first, row, column, count, aligned), \
                           load_operand(a.second_layout, second, row, column, count, aligned)),           \
               count, aligned)
