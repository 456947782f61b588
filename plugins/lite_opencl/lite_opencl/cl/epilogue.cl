// A layer's fused epilogue. The including kernel must have the arguments `a`, `first`, `second` and `out`.
//
// With GENERATED, the host defines `epilogue(sum, first, second)`. Otherwise the result is activation(sum + first) +
// second.

static inline float apply_epilogue(Activation activation, float sum, float first, float second) {
#if GENERATED
    return epilogue(sum, first, second);
#else
    return apply_activation(activation, sum + first) + second;
#endif
}

static inline float4 apply_epilogue4(Activation activation, float4 sum, float4 first, float4 second) {
    return (float4)(apply_epilogue(activation, sum.x, first.x, second.x),
                    apply_epilogue(activation, sum.y, first.y, second.y),
                    apply_epilogue(activation, sum.z, first.z, second.z),
                    apply_epilogue(activation, sum.w, first.w, second.w));
}

// Applies the epilogue to up to four of the `count` sums that remain in a row of `width` columns, and stores them.
#define STORE_WITH_EPILOGUE(sum, row, column, width, count, aligned)                                                \
    STORE_SOME(out + (row) * (width) + (column),                                                                    \
               apply_epilogue4(a.activation, sum, LOAD_OPERAND(a.first_layout, first, row, column, count, aligned), \
                               LOAD_OPERAND(a.second_layout, second, row, column, count, aligned)),                 \
               count, aligned)
