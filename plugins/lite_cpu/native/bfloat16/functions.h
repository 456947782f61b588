// Quicker forms of two functions, whose errors are far below those of the products around them. The polynomials are
// minimax fits.

// 2^x for x <= 0, within 1e-4 of itself for one part and 1e-7 for two.
ALWAYS_INLINE Vec rough_exp2(Vec x, const Int parts) {
    static const float coarse[] = {1, 0.695116794f, 0.227644957f, 0.0770670732f};
    static const float fine[] = {1, 0.693151312f, 0.24016445f, 0.0557999139f, 0.00901702925f, 0.00186713057f};
    const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF);
    return _mm512_scalef_ps(parts == 1 ? polynomial(fraction, coarse, 4) : polynomial(fraction, fine, 6), x);
}

ALWAYS_INLINE Vec rough_exp(Vec x, const Int parts) { return rough_exp2(x * 1.44269504f, parts); }

// Within 1e-4. The series is the base-2 logarithm of the normal distribution's tail.
ALWAYS_INLINE Vec rough_gelu(Vec x) {
    static const float series[] = {-1, -1.14964988f, -0.466145992f, -0.043494238f, 0.00331212285f};
    const Vec size = at_most(absolute(x), splat(12));
    return multiply_add(-size, rough_exp2(polynomial(size, series, 5), 1), at_least(x, splat(0)));
}
