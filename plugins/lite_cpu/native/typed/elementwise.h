// A chain's instructions. With a fixed inner count, each loop compiles to a few vector instructions and no remainder.

#define GRANULE_OF(Type, source) ((const Type *)(source).data + (i & (source).mask))

// `a` and `b` are elements of the registers `first` and `second`.
#define MAP(Out, In, expression)                                            \
    for (Int i = 0; i < count; i += TYPED_GRANULE) {                        \
        const In *as = GRANULE_OF(In, first), *bs = GRANULE_OF(In, second); \
        INDEPENDENT_FOR (j, TYPED_GRANULE) {                                \
            __attribute__((unused)) const In a = as[j], b = bs[j];          \
            ((Out *)target)[i + j] = expression;                            \
        }                                                                   \
    }                                                                       \
    return true

// The ops whose result does not depend on a sign. `1u` keeps narrow operands from being promoted to a signed type.
#define DEFINE_ON_BITS(name, Type)                                                                       \
    static bool name(Int op, void *target, Register first, Register second, Register third, Int count) { \
        switch (op) {                                                                                    \
            case OP_ADD: MAP(Type, Type, a + b);                                                         \
            case OP_SUB: MAP(Type, Type, a - b);                                                         \
            case OP_MUL: MAP(Type, Type, 1u * a * b);                                                    \
            case OP_NEGATIVE: MAP(Type, Type, -a);                                                       \
            case OP_BITWISE_AND: MAP(Type, Type, a & b);                                                 \
            case OP_BITWISE_OR: MAP(Type, Type, a | b);                                                  \
            case OP_BITWISE_XOR: MAP(Type, Type, a ^ b);                                                 \
            case OP_EQUAL: MAP(uint8_t, Type, a == b);                                                   \
            case OP_NOT_EQUAL: MAP(uint8_t, Type, a != b);                                               \
            case OP_WHERE: {                                                                             \
                const Register condition = first;                                                        \
                first = third;                                                                           \
                MAP(Type, Type, GRANULE_OF(uint8_t, condition)[j] ? b : a);                              \
            }                                                                                            \
            default: return false;                                                                       \
        }                                                                                                \
    }
DEFINE_ON_BITS(on_8_bits, uint8_t)
DEFINE_ON_BITS(on_16_bits, uint16_t)
DEFINE_ON_BITS(on_32_bits, uint32_t)
DEFINE_ON_BITS(on_64_bits, uint64_t)

#define ORDERED_CASES(Type)                         \
    case OP_MAX: MAP(Type, Type, GREATER_OF(a, b)); \
    case OP_MIN: MAP(Type, Type, LESSER_OF(a, b));  \
    case OP_LESS_THAN: MAP(uint8_t, Type, a < b);   \
    case OP_LESS_EQUAL: MAP(uint8_t, Type, a <= b)

#define ABS_CASE(Type, Unsigned) \
    case OP_ABS: MAP(Unsigned, Type, a < 0 ? -(Unsigned)a : (Unsigned)a)

// Dividing by zero gives zero, and the lowest integer divided by -1 wraps round. Doubles hold the quotient exactly
// enough.
ALWAYS_INLINE int32_t divided(const Int op, int32_t a, int32_t b) {
    const int32_t divisor = ((b == 0) | (b == -1)) ? 1 : b;
    const int32_t plain = (double)a / divisor, quotient = b == -1 ? -(uint32_t)a : (uint32_t)plain;
    const int32_t rest = a - plain * divisor, excess = -((rest != 0) & ((rest ^ b) < 0));
    const int32_t result = op == OP_DIV        ? quotient
                           : op == OP_FLOORDIV ? quotient + excess
                           : op == OP_MOD      ? rest + (b & excess)
                                               : rest;
    return result & -(b != 0);
}

static bool divide(Int op, void *target, Register first, Register second, Int count) {
    switch (op) {
        case OP_DIV: MAP(int32_t, int32_t, divided(OP_DIV, a, b));
        case OP_FLOORDIV: MAP(int32_t, int32_t, divided(OP_FLOORDIV, a, b));
        case OP_MOD: MAP(int32_t, int32_t, divided(OP_MOD, a, b));
        default: MAP(int32_t, int32_t, divided(OP_FMOD, a, b));
    }
}

static bool cast(void *target, Int type, Register first, Int from, Int count);

// Only AVX-512 converts vectors of int64 to or from floats, so small ones go by way of int32.
enum { INT64_BLOCK = 512 };

static Register as_int32(int32_t *buffer, Register source, Int type, Int count) {
    cast(buffer, TYPE_INT32, source, type, count);
    return (Register){buffer, -1};
}

// Whether every int64 is within 2^30 of zero, as indices and sizes are.
static bool are_small(Register source, Int count) {
    const uint64_t *values = source.data;
    uint64_t bits = 0;
    if (!source.mask) count = 1;
    for (Int i = 0; i < count; i++) bits |= values[i] + (1 << 30);
    return bits < 1u << 31;
}

// clang-format off
static bool on_integers(Int op, Int type, void *target, Register first, Register second, Int count) {
    const bool divides = op >= OP_DIV && op <= OP_FMOD;
    if (divides && type == TYPE_INT32) return divide(op, target, first, second, count);
    if (divides && type == TYPE_INT64 && count <= INT64_BLOCK && are_small(first, count) && are_small(second, count)) {
        int32_t a[INT64_BLOCK], b[INT64_BLOCK], results[INT64_BLOCK];
        divide(op, results, as_int32(a, first, type, count), as_int32(b, second, type, count), count);
        return cast(target, type, (Register){results, -1}, TYPE_INT32, count);
    }
    if (type == TYPE_UINT8) switch (op) { ORDERED_CASES(uint8_t); }
    if (type == TYPE_INT8) switch (op) { ORDERED_CASES(int8_t); }
    if (type == TYPE_INT32) switch (op) { ORDERED_CASES(int32_t); ABS_CASE(int32_t, uint32_t); }
    if (type == TYPE_INT64) switch (op) { ORDERED_CASES(int64_t); ABS_CASE(int64_t, uint64_t); }
    return false;
}
// clang-format on

static bool on_doubles(Int op, void *target, Register first, Register second, Int count) {
    switch (op) {
        ORDERED_CASES(double);
        case OP_ADD: MAP(double, double, a + b);
        case OP_SUB: MAP(double, double, a - b);
        case OP_MUL: MAP(double, double, a *b);
        case OP_DIV: MAP(double, double, a / b);
        case OP_EQUAL: MAP(uint8_t, double, a == b);
        case OP_NOT_EQUAL: MAP(uint8_t, double, a != b);
        case OP_NEGATIVE: MAP(double, double, -a);
        case OP_ABS: MAP(double, double, fabs(a));
        case OP_RELU: MAP(double, double, a < 0 ? 0 : a);
        case OP_SQRT: MAP(double, double, sqrt(a));
        case OP_EXP: MAP(double, double, double_exp(a));
        case OP_TANH: MAP(double, double, double_tanh(a));
        case OP_FLOOR: MAP(double, double, floor(a));
        case OP_CEIL: MAP(double, double, ceil(a));
        default: return false;
    }
}

static bool compare_floats(Int op, void *target, Register first, Register second, Int count) {
    switch (op) {
        case OP_EQUAL: MAP(uint8_t, float, a == b);
        case OP_NOT_EQUAL: MAP(uint8_t, float, a != b);
        case OP_LESS_THAN: MAP(uint8_t, float, a < b);
        default: MAP(uint8_t, float, a <= b);
    }
}

// Any byte but zero is true.
static bool on_booleans(Int op, void *target, Register first, Register second, Int count) {
    switch (op) {
        case OP_LOGICAL_AND: MAP(uint8_t, uint8_t, (a != 0) & (b != 0));
        case OP_LOGICAL_OR: MAP(uint8_t, uint8_t, (a | b) != 0);
        case OP_NOT_EQUAL:
        case OP_LOGICAL_XOR: MAP(uint8_t, uint8_t, (a != 0) ^ (b != 0));
        case OP_LOGICAL_NOT: MAP(uint8_t, uint8_t, a == 0);
        default: return false;
    }
}

// A value out of range gives the lowest int32 or int64, as in scalar.c.
#define TRUNCATED(Whole, a, limit) ((Whole)((((a) < (limit)) & ((a) > -(limit))) ? (a) : -(limit)))

#define CASTS_FROM(In, value, as_int32, as_int64)     \
    switch (type) {                                   \
        case TYPE_FLOAT32: MAP(float, In, value);     \
        case TYPE_FLOAT64: MAP(double, In, value);    \
        case TYPE_BOOL: MAP(uint8_t, In, a != 0);     \
        case TYPE_INT8:                               \
        case TYPE_UINT8: MAP(uint8_t, In, as_int32);  \
        case TYPE_INT32: MAP(uint32_t, In, as_int32); \
        case TYPE_INT64: MAP(int64_t, In, as_int64);  \
        default: return false;                        \
    }

// Of the truncated float with these bits, and 0 from 2^31 up. A compiler would narrow the mask of a `?:` to bytes too.
ALWAYS_INLINE uint8_t low_byte(uint32_t bits) {
    const uint32_t in_range = bits & -((int32_t)(bits & INT32_MAX) < 0x4f000000);
    float value;
    memcpy(&value, &in_range, sizeof value);
    return (int32_t)value;
}

static bool fit_int32(Register source, Int count) {
    const float *values = source.data;
    int misfits = 0;
    if (!source.mask) count = 1;
    for (Int i = 0; i < count; i++) misfits |= !(fabsf(values[i]) < 0x1p31f);
    return !misfits;
}

static bool cast(void *target, Int type, Register first, Int from, Int count) {
    const Register second = first;
    if (is_held_as_float(from) && type == TYPE_INT64 && count <= INT64_BLOCK && fit_int32(first, count)) {
        int32_t narrow[INT64_BLOCK];
        return cast(target, type, as_int32(narrow, first, from, count), TYPE_INT32, count);
    }
    if (is_held_as_float(from) && (type == TYPE_INT8 || type == TYPE_UINT8)) {
        MAP(uint8_t, uint32_t, low_byte(a));
    }
    switch (is_held_as_float(from) ? TYPE_FLOAT32 : from) {
        case TYPE_FLOAT32: CASTS_FROM(float, a, TRUNCATED(int32_t, a, 0x1p31f), TRUNCATED(int64_t, a, 0x1p63f));
        case TYPE_FLOAT64: CASTS_FROM(double, a, TRUNCATED(int32_t, a, 0x1p31), TRUNCATED(int64_t, a, 0x1p63));
        case TYPE_BOOL: CASTS_FROM(uint8_t, a != 0, a != 0, a != 0);
        case TYPE_INT8: CASTS_FROM(int8_t, a, a, a);
        case TYPE_UINT8: CASTS_FROM(uint8_t, a, a, a);
        case TYPE_INT32: CASTS_FROM(int32_t, a, a, a);
        case TYPE_INT64: CASTS_FROM(int64_t, a, a, a);
        default: return false;
    }
}

static bool run_instruction(const Instruction *instruction, const Register *registers, void *target, Int count) {
    Register a = registers[instruction->a], b = registers[instruction->b];
    Int op = instruction->op, type = instruction->type;
    if (op == OP_CAST) return cast(target, type, a, instruction->immediate, count);
    if (is_held_as_float(type) && !compares_to_bytes(instruction)) return false;
    if (op == OP_GREATER_THAN || op == OP_GREATER_EQUAL) {
        op = op == OP_GREATER_THAN ? OP_LESS_THAN : OP_LESS_EQUAL;
        a = b, b = registers[instruction->a];
    }
    if (is_held_as_float(type)) return compare_floats(op, target, a, b, count);
    if (op != OP_WHERE && type == TYPE_FLOAT64) return on_doubles(op, target, a, b, count);
    if (op != OP_WHERE && type == TYPE_BOOL) return on_booleans(op, target, a, b, count);
    const Int bytes = element_bytes(type);
    return (bytes == 1   ? on_8_bits
            : bytes == 2 ? on_16_bits
            : bytes == 4 ? on_32_bits
                         : on_64_bits)(op, target, a, b, registers[instruction->c], count) ||
           on_integers(op, type, target, a, b, count);
}
