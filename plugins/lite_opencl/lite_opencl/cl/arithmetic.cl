// Arithmetic that is correctly rounded on every device. The last bit matters once a floor, a cast or a comparison sees
// it: 41 / 41 must not be 0.99999994.
//
// OpenCL allows `/` and `sqrt` an error of about 3 ulp. EXACT_DIVIDE_SQRT says that this device rounds them correctly.

// The 24 bits of a positive float, as an integer. The float is that times 2^(exponent - 24).
static inline uint significand(float x, int *exponent) { return frexp(x, exponent) * 0x1p24f; }

static inline float divide(float a, float b) {
#if !EXACT_DIVIDE_SQRT
    if (isfinite(a) && isfinite(b) && a != 0 && b != 0) {
        int a_exponent, b_exponent;
        const uint top = significand(fabs(a), &a_exponent), bottom = significand(fabs(b), &b_exponent);
        // An estimate just below the quotient times 2^26. The remainder fits in 32 bits, so it is right even though the
        // products overflow.
        const uint estimate = (uint)((float)top / bottom * 0x1p26f) - 64, rest = (top << 26) - estimate * bottom;
        // The lowest bit is a sticky bit, so that the conversion to float rounds correctly.
        const uint quotient = (estimate + rest / bottom) | (rest % bottom != 0);
        const float magnitude = ldexp((float)quotient, a_exponent - b_exponent - 26);
        return (a < 0) != (b < 0) ? -magnitude : magnitude;
    }
#endif
    return a / b;
}

static inline float square_root(float x) {
#if !EXACT_DIVIDE_SQRT
    if (isfinite(x) && x > 0) {
        int exponent;
        const ulong bits = significand(x, &exponent), square = bits << (28 + (exponent & 1));
        ulong root = sqrt((float)square);
        while (root * root < square) root++;
        while (root * root > square) root--;
        return ldexp((float)(uint)(root | (root * root != square)), (exponent >> 1) - 26);
    }
#endif
    return sqrt(x);
}

static inline float inverse_square_root(float x) { return divide(1, square_root(x)); }

static inline float floor_divide(float a, float b) {
    const float rest = fmod(a, b);
    return b == 0 ? a / b : rint(divide(a - rest, b)) - (rest != 0 && (rest < 0) != (b < 0));
}

// `pow` may be 16 ulp off, but an integer to the power of a natural number must be an integer.
static inline float power(float a, float b) {
    const float result = pow(a, b);
    return a == rint(a) && b == rint(b) && b >= 0 ? rint(result) : result;
}

// A product that the compiler cannot contract into an FMA, which could make a * a - a * a negative. The global offset
// is always zero, but the compiler cannot know that. The FP_CONTRACT pragma is no alternative: a driver may apply it to
// the whole program, and the convolutions need FMAs to be fast.
static inline float multiply(float a, float b) { return as_float(as_uint(a * b) | (uint)get_global_offset(0)); }
