// exp and tanh of doubles, good to a few units in the last place. Unlike libm's, they can be vectorised.

// exp(x) = 2^doublings * (1 + excess)
typedef struct {
    double doublings, excess;
} DoubleExponential;

#define ROUNDING_SHIFT 0x1.8p52  // adding it leaves a whole number in the lowest bits

ALWAYS_INLINE DoubleExponential split_double_exponential(double x) {
    const double doublings = x * 0x1.71547652b82fep0 + ROUNDING_SHIFT - ROUNDING_SHIFT;
    const double rest = x - doublings * 0x1.62e42ffp-1 + doublings * 0x1.718432a1b0e26p-35;  // log(2), in two parts
    double series = 0, coefficient = 1.0 / 6227020800;  // Taylor's, from 1 / 13! down to 1 / 2!
    UNROLLED_FOR (i, 12) {
        series = i ? series * rest + coefficient : coefficient;
        coefficient *= 13 - i;
    }
    return (DoubleExponential){doublings, rest + rest * rest * series};
}

// For whole exponents of normal doubles.
ALWAYS_INLINE double power_of_two(double exponent) {
    union {
        double real;
        uint64_t bits;
    } power = {exponent + (ROUNDING_SHIFT + 1023)};
    power.bits <<= 52;
    return power.real;
}

// The power is applied in two halves, so that the result may be denormal or overflow.
ALWAYS_INLINE double double_exp(double x) {
    const DoubleExponential parts = split_double_exponential(x < -750 ? -750 : x > 750 ? 750 : x);
    const double half = parts.doublings / 2 + ROUNDING_SHIFT - ROUNDING_SHIFT;
    return (1 + parts.excess) * power_of_two(half) * power_of_two(parts.doublings - half);
}

ALWAYS_INLINE double double_tanh(double x) {
    const DoubleExponential parts = split_double_exponential(fabs(x) > 20 ? 40 : 2 * fabs(x));
    const double power = power_of_two(parts.doublings), growth = parts.excess * power + (power - 1);
    return copysign(growth / (growth + 2), x);
}
