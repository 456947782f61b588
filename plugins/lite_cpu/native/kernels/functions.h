// Elementary functions, good to a few units in the last place. The polynomials are minimax fits. NaN stays NaN.

ALWAYS_INLINE Vec polynomial(Vec x, const float *coefficients, const int count) {
    Vec sum = splat(coefficients[count - 1]);
    UNROLLED_FOR (i, count - 1) sum = multiply_add(sum, x, splat(coefficients[count - 2 - i]));
    return sum;
}

ALWAYS_INLINE Vec maximum(Vec a, Vec b) { return choose(b != b, b, at_least(a, b)); }
ALWAYS_INLINE Vec minimum(Vec a, Vec b) { return choose(b != b, b, at_most(a, b)); }
ALWAYS_INLINE Vec one_where(Bits mask) { return (Vec)(mask & (Bits)splat(1)); }
ALWAYS_INLINE Vec round_down(Vec x) { return round_even(x) - one_where(round_even(x) > x); }
ALWAYS_INLINE Vec sign_of(Vec x) { return choose(absolute(x) > 0, with_sign_of(splat(1), x), x); }

ALWAYS_INLINE Vec hard_swish(Vec x) { return x * ((within(x, splat(3)) + 3) * (1.0f / 6)); }

// exp(x) = 2^halvings * power * (1 + excess), where `power` is a power of two, or 0 once it would be denormal.
typedef struct {
    Vec power, excess;
} Exponential;

ALWAYS_INLINE Exponential split_exponential(Vec x, const int halvings) {
    static const float series[] = {1, 0.499992311f, 0.166671157f, 0.0418902971f, 0.00831252057f};
    const float shifter = 0x1.8p23f + 127 - halvings;  // leaves the biased exponent in the lowest bits
    x = at_least(x, splat((halvings - 127) * 0.6931472f));
    Vec shifted = multiply_add(x, splat(1.44269504f), splat(shifter)), doublings = shifted - shifter;
    Vec rest = multiply_add(doublings, splat(2.12194440e-4f), multiply_add(doublings, splat(-0.693359375f), x));
    return (Exponential){(Vec)((UnsignedBits)shifted << 23), rest * polynomial(rest, series, 5)};
}

// exp(x) * 2^doublings, up to 2^127. It is 0 where it would be denormal.
ALWAYS_INLINE Vec scaled_exp(Vec x, const int doublings) {
    Exponential parts = split_exponential(x, -doublings);
    return multiply_add(parts.excess, parts.power, parts.power);
}

// Results that may be denormal are computed scaled up by this factor.
enum { HEADROOM_BITS = 64 };
#define HEADROOM 0x1p64f

// x / HEADROOM, for x >= 0. A denormal is made as an integer, which spares Intel's cores their slow path.
ALWAYS_INLINE Vec without_headroom(Vec x) {
    const Vec least_normal = splat(FLT_MIN * HEADROOM), whole = splat(0x1p23f);
    UnsignedBits denormal = (UnsignedBits)multiply_add(x, splat(0x1p149 / HEADROOM), whole) - (UnsignedBits)whole;
    return choose(x < least_normal, (Vec)denormal, at_least(x, least_normal) / HEADROOM);
}

ALWAYS_INLINE Vec bounded_expm1(Vec x) {
    Exponential parts = split_exponential(x, 0);
    return multiply_add(parts.excess, parts.power, parts.power - 1);
}

// exp(x), flushed to 0 below about 2^-125. That is harmless where the result is added to 1.
ALWAYS_INLINE Vec normal_exp(Vec x) {
    Exponential parts = split_exponential(at_most(x, splat(89)), 1);
    return (parts.excess + 1) * parts.power * 2;
}

ALWAYS_INLINE Vec vector_exp(Vec x) {
    Bits is_tiny = x < -86;
    if (!any_lane(is_tiny)) return normal_exp(x);
    return choose(is_tiny, without_headroom(scaled_exp(x, HEADROOM_BITS)), normal_exp(x));
}

ALWAYS_INLINE Vec vector_expm1(Vec x) { return choose(x < 20, bounded_expm1(at_most(x, splat(20))), normal_exp(x)); }

ALWAYS_INLINE Vec sigmoid(Vec x) { return 1 / (1 + normal_exp(-x)); }

ALWAYS_INLINE Vec silu(Vec x) { return x / (1 + normal_exp(-x)); }

ALWAYS_INLINE Vec vector_tanh(Vec x) {
    Vec below_one = bounded_expm1(-2 * absolute(x));
    return with_sign_of(absolute(below_one / (below_one + 2)), x);
}

// log(erfc(x)) for x from 0 to 10.
ALWAYS_INLINE Vec log_erfc(Vec x) {
    static const float series[] = {-1.12837923f,     -0.636616409f,  -0.10281489f,    0.0193230454f,
                                   -0.000207517602f, -0.0012504888f, 0.000380569109f, -4.06506369e-05f};
    return x * polynomial(x, series, 8);
}

ALWAYS_INLINE Vec vector_erf(Vec x) {
    return with_sign_of(absolute(bounded_expm1(log_erfc(at_most(absolute(x), splat(10))))), x);
}

ALWAYS_INLINE Vec gelu(Vec x) {
    Vec size = at_most(absolute(x), splat(14));
    return multiply_add(size * -0.5f, scaled_exp(log_erfc(size * 0.707106781f), 0), at_least(x, splat(0)));
}

ALWAYS_INLINE Vec gelu_tanh(Vec x) {
    return x / (1 + normal_exp(x * multiply_add(x * x, splat(-0.0713548163f), splat(-1.59576912f))));
}

ALWAYS_INLINE Vec vector_log(Vec x) {
    static const float series[] = {2, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9};
    Bits is_denormal = x < FLT_MIN;  // whose bits count units of 2^-149
    UnsignedBits normal = (UnsignedBits)choose(is_denormal, __builtin_convertvector((Bits)x, Vec), x);
    Bits exponent = (Bits)(normal - (UnsignedBits)splat(0.707106781f)) >> 23;
    Vec fraction = (Vec)(normal - ((UnsignedBits)exponent << 23)), ratio = (fraction - 1) / (fraction + 1);
    Vec result = multiply_add(__builtin_convertvector(exponent - (is_denormal & 149), Vec), splat(0.693147181f),
                              ratio * polynomial(ratio * ratio, series, 5));
    result = choose(x > 0, result, choose(x == 0, splat(-INFINITY), splat(NAN)));
    return choose(x == INFINITY, x, result);
}

// Scaling by x / (sum - 1) corrects the rounding error of the sum.
ALWAYS_INLINE Vec vector_log1p(Vec x) {
    Vec sum = 1 + x;
    return choose((sum == 1) | (sum == INFINITY), x, vector_log(sum) * (x / (sum - 1)));
}

// Whether the significand fits in 12 bits, as for small whole numbers and their halves.
ALWAYS_INLINE Bits has_few_digits(Vec x) { return ((Bits)x & 0xfff) == 0; }

// exp(y log(x)) loses digits as the result nears the ends of the range, and misses exact powers such as 10^2, which a
// floor or a cast would show. Those, and a negative x, go to the C library.
ALWAYS_INLINE Vec vector_pow(Vec x, Vec y) {
    Vec exponent = y * vector_log(x), result = normal_exp(exponent);
    Bits may_be_exact =
        (has_few_digits(x) & has_few_digits(y)) | (y == 1) | (absolute(result - round_even(result)) < 4e-6f * result);
    Bits is_right = ((absolute(exponent) < 5) & ~may_be_exact) | (((Bits)x == 0) & (y > 0)) | (x == 1);
    result = choose(x == 1, x, result);
    if (!any_lane(~is_right)) return result;
    for (int lane = 0; lane < LANES; lane++)
        if (!is_right[lane]) result[lane] = powf(x[lane], y[lane]);
    return result;
}

// The angle is brought within pi / 8 of 0, pi / 4 or pi / 2. The series is Taylor's.
ALWAYS_INLINE Vec vector_atan(Vec x) {
    static const float series[] = {-1.0f / 3, 1.0f / 5, -1.0f / 7, 1.0f / 9, -1.0f / 11, 1.0f / 13, -1.0f / 15};
    Vec size = absolute(x), one = splat(1);
    Bits is_steep = size > 2.41421356f, is_middling = size > 0.414213562f;
    Vec rest = choose(is_steep, -one, size - one_where(is_middling)) /
               choose(is_steep, size, choose(is_middling, size + 1, one));
    Vec angle = multiply_add(rest * rest * rest, polynomial(rest * rest, series, 7), rest);
    return with_sign_of(absolute(angle + (one_where(is_steep) + one_where(is_middling)) * 0.785398163f), x);
}

ALWAYS_INLINE Vec softplus(Vec x) { return at_least(x, splat(0)) + vector_log1p(vector_exp(-absolute(x))); }

ALWAYS_INLINE Vec mish(Vec x) {
    Vec power = vector_exp(at_most(x, splat(20))), square = power * (power + 2);
    return x * (square / (square + 2));
}

// sin(x), or cos(x). Pi is split so that the first products are exact; larger angles go to the C library.
ALWAYS_INLINE Vec sinusoid(Vec x, const bool is_cosine) {
    static const float series[] = {-0.166666597f, 0.00833306648f, -0.000198096008f, 2.60577622e-06f};
    static const float pi[] = {3.140625f, 9.67502593994140625e-4f, 1.509957990978376432e-7f};
    if (any_lane(absolute(x) > 8192)) {
        for (int lane = 0; lane < LANES; lane++) x[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
        return x;
    }
    Vec shifted = multiply_add(x, splat(0.318309886f), splat(is_cosine ? 0.5f : 0)) + 0x1.8p23f, rest = x;
    Vec half_turns = shifted - 0x1.8p23f - (is_cosine ? 0.5f : 0);
    UNROLLED_FOR (i, 3) rest = multiply_add(half_turns, splat(-pi[i]), rest);
    Vec result = multiply_add(rest * rest * rest, polynomial(rest * rest, series, 4), rest);
    // The polynomial may miss 1 by one unit in the last place, but cos(0) must be exactly 1.
    result =
        choose(absolute(rest) > 1.57055f, with_sign_of(splat(1), rest), at_most(at_least(result, splat(-1)), splat(1)));
    return (Vec)((UnsignedBits)result ^ ((UnsignedBits)shifted << 31));
}
