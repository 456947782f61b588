// The transforms of Winograd's F(4x4, 3x3), along one axis. The interpolation points are 0, +-P, +-Q and infinity.
// These P and Q give several times less rounding error than the usual 1 and 2.

#define POINT_P 0.625f
#define POINT_Q 1.5f
#define SQUARE_P (POINT_P * POINT_P)
#define SQUARE_Q (POINT_Q * POINT_Q)

// The interpolation's factors. They scale the products, since weights may be transformed far more often than those.
#define SCALE_0 (1 / (SQUARE_P * SQUARE_Q))
#define SCALE_P (1 / (2 * SQUARE_P * (SQUARE_P - SQUARE_Q)))
#define SCALE_Q (1 / (2 * SQUARE_Q * (SQUARE_Q - SQUARE_P)))

ALWAYS_INLINE void transform_inputs(const Vec *d, Vec *out, int stride) {
    Vec product = splat(SQUARE_P * SQUARE_Q), sum = splat(-SQUARE_P - SQUARE_Q);
    Vec even_p = multiply_add(d[2], splat(-SQUARE_Q), d[4]), odd_p = multiply_add(d[1], splat(-SQUARE_Q), d[3]);
    Vec even_q = multiply_add(d[2], splat(-SQUARE_P), d[4]), odd_q = multiply_add(d[1], splat(-SQUARE_P), d[3]);
    out[0] = multiply_add(d[0], product, multiply_add(d[2], sum, d[4]));
    out[1 * stride] = even_p + odd_p * POINT_P;
    out[2 * stride] = even_p - odd_p * POINT_P;
    out[3 * stride] = even_q + odd_q * POINT_Q;
    out[4 * stride] = even_q - odd_q * POINT_Q;
    out[5 * stride] = multiply_add(d[1], product, multiply_add(d[3], sum, d[5]));
}

static const float POINT_SQUARES[] = {SQUARE_P, SQUARE_Q};

// Three weights at one point. Every rounding is spelt out, so that the bits are the same wherever this is inlined.
ALWAYS_INLINE Vec weight_at_point(const Vec *g, const int point, const float *squares) {
    if (point == 0 || point == WINOGRAD_PATCH - 1) return g[point ? 2 : 0];
    const Vec even = multiply_add(g[2], splat(squares[point > 2]), g[0]), size = splat(point > 2 ? POINT_Q : POINT_P);
    return point % 2 ? multiply_add(g[1], size, even) : subtract_product(even, g[1], size);
}

ALWAYS_INLINE void transform_weights(const Vec *g, Vec *out, int stride) {
    UNROLLED_FOR (point, WINOGRAD_PATCH) out[point * stride] = weight_at_point(g, point, POINT_SQUARES);
}

ALWAYS_INLINE void transform_products(const Vec *m, Vec *out, int stride) {
    Vec even_p = (m[1] + m[2]) * SCALE_P, odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    out[0] = multiply_add(even_q, splat(SCALE_Q), multiply_add(m[0], splat(SCALE_0), even_p));
    out[1 * stride] = multiply_add(odd_p, splat(SCALE_P * POINT_P), odd_q * (SCALE_Q * POINT_Q));
    out[2 * stride] = multiply_add(even_p, splat(SQUARE_P), even_q * (SCALE_Q * SQUARE_Q));
    out[3 * stride] = multiply_add(odd_p, splat(SCALE_P * SQUARE_P * POINT_P),
                                   multiply_add(odd_q, splat(SCALE_Q * SQUARE_Q * POINT_Q), m[5]));
}
