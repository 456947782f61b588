// A layer's epilogue: the fused elementwise chain on VECTOR neighbouring channels, and the store.

// A position in the output, from which the offsets of the chain's other operands follow.
struct OutputPosition {
    int element, channel;
    DEVICE int sample_channel(const Args &a) const {
        return a.sample_size.quotient(element) * a.out_channels + channel;
    }
};

DEVICE void apply_epilogue(const Args &a, const OutputPosition &position, const float (&values)[VECTOR],
                           const Operands &operands) {
    decltype(combine(0.f, operands, 0)) results[VECTOR];
    UNROLLED_FOR (i, VECTOR) results[i] = combine(values[i], operands, i);
    store(a.out + position.element, results);
}
