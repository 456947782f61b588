// Arithmetic that is rounded as IEEE 754 says, on every device. A last bit matters once a floor, a cast or a comparison
// sees it: 41 / 41 must not be 0.99999994.
//
// OpenCL lets `/` and `sqrt` be about 3 ulp off. EXACT_DIVIDE_SQRT says that this device has promised better.

// The 24 bits of a positive float, as an integer. The float is that times 2^(exponent - 24).
static inline uint significand(float x, int *exponent) { return frexp(x, exponent) * 0x1p24f; }

static inline float divide(float a, float b) {
#if !EXACT_DIVIDE_SQRT
    if (isfinite(a) && isfinite(b) && a != 0 && b != 0) {
        int a_exponent, b_exponent;
        const uint top = significand(fabs(a), &a_exponent), bottom = significand(fabs(b), &b_exponent);
        // Just under the quotient times 2^26. What that leaves over fits 32 bits, so the products may wrap round.
        const uint estimate = (uint)((float)top / bottom * 0x1p26f) - 64, rest = (top << 26) - estimate * bottom;
        // The lowest bit tells the conversion to float whether anything was cut off.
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

// `pow` may be 16 ulp off, but a whole power of a whole number is whole.
static inline float power(float a, float b) {
    const float result = pow(a, b);
    return a == rint(a) && b == rint(b) && b >= 0 ? rint(result) : result;
}

// A product that no compiler can fuse with a later addition, which would make a * a - a * a negative. Lite's launches
// have no global offset, but the compiler cannot know that. FP_CONTRACT will not do: a driver may apply that pragma to
// the whole program, whose convolutions depend on fusing.
static inline float multiply(float a, float b) { return as_float(as_uint(a * b) | (uint)get_global_offset(0)); }
