#include "typed/vectorise.h"

#include "scalar.h"

#include "plugin_functions.h"
#include "typed.h"

ALWAYS_INLINE bool is_widened_to_float(Int type) { return type <= TYPE_BOOL; }

ALWAYS_INLINE float from_half(uint16_t half) {
    int32_t size = half & 0x7fff;
    union {
        uint32_t bits;
        float value;
    } wide = {(size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000)};  // moves the exponent's bias
    if (size < 0x400) wide.value = size * 0x1p-24f;
    wide.bits |= (uint32_t)(half & 0x8000) << 16;
    return wide.value;
}

ALWAYS_INLINE uint16_t to_half(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (!(size < 65520)) return sign | (isnan(size) ? 0x7e00 : 0x7c00);
    if (size < 0x1p-14) return sign | (int)(size * 0x1p24 + 0x1p52 - 0x1p52);  // the sum rounds to a whole number
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    bits += (1ull << 41) - 1 + (bits >> 42 & 1);  // rounds the 42 bits that go, halves to even
    return sign | ((bits >> 42) - (1008 << 10));
}

// clang-format off
#define FOR_EACH_PLAIN_TYPE(CASE)                                                                  \
    CASE(TYPE_FLOAT32, float, float) CASE(TYPE_FLOAT64, double, double)                            \
    CASE(TYPE_INT8, int8_t, Int) CASE(TYPE_INT16, int16_t, Int)                                    \
    CASE(TYPE_INT32, int32_t, Int) CASE(TYPE_INT64, int64_t, Int)                                  \
    CASE(TYPE_UINT8, uint8_t, Int) CASE(TYPE_UINT16, uint16_t, Int)                                \
    CASE(TYPE_UINT32, uint32_t, Int) CASE(TYPE_UINT64, uint64_t, Int)
// clang-format on

#define FILL(Type, value)                                        \
    for (Int i = 0; i < count; i++) ((Type *)target)[i] = value; \
    break
#define ELEMENT(Type, source) ((const Type *)(source).data)[i & (source).mask]

// Eight bytes of copies of an element, which need not be aligned.
ALWAYS_INLINE uint64_t repeated(const void *source, const Int bytes) {
    uint64_t word = 0;
    memcpy(&word, source, bytes);
    for (Int filled = bytes; filled < 8; filled *= 2) word |= word << 8 * filled;
    return word;
}

ALWAYS_INLINE void repeat_each(char *out, const char *x, const Int bytes, Int stride, Int repeats, Int skipped,
                               Int count) {
    char *const end = out + count * bytes;
    for (Int run = repeats - skipped; out < end; out += run * bytes, run = repeats, x += stride * bytes) {
        const uint64_t word = repeated(x, bytes);
        UNROLLED_FOR (i, MOST_REPEATED_BYTES / 8) memcpy(out + 8 * i, &word, 8);
    }
}

void repeat_elements(void *target, const void *source, Int bytes, Int stride, Int repeats, Int skipped, Int count) {
    switch (bytes) {
        case 1: repeat_each(target, source, 1, stride, repeats, skipped, count); break;
        case 2: repeat_each(target, source, 2, stride, repeats, skipped, count); break;
        case 4: repeat_each(target, source, 4, stride, repeats, skipped, count); break;
        default: repeat_each(target, source, 8, stride, repeats, skipped, count);
    }
}

void fill_elements(void *target, const void *source, Int bytes, Int count) {
    enum { LEAST_SET_BYTES = 512 };
    const uint64_t word = repeated(source, bytes);
    if (count * bytes >= LEAST_SET_BYTES && word == repeated(source, 1)) {
        memset(target, word & UINT8_MAX, count * bytes);
        return;
    }
    uint64_t words[CACHE_LINE / 8];
    UNROLLED_FOR (i, CACHE_LINE / 8) words[i] = word;
    char *out = target, *end = out + count * bytes;
    for (; end - out >= CACHE_LINE; out += CACHE_LINE) memcpy(out, words, CACHE_LINE);
    memcpy(out, words, end - out);
}

ALWAYS_INLINE void load_with_stride(void *target, const void *source, Int type, const Int stride, Int count) {
#define LOAD_CASE(name, Stored, Held) \
    case name: FILL(Held, ((const Stored *)source)[i * stride]);
    switch (type) {
        FOR_EACH_PLAIN_TYPE(LOAD_CASE)
        case TYPE_FLOAT16:
            FILL(float, from_half(((const uint16_t *)source)[i * stride]));
            LOAD_CASE(TYPE_INT8_AS_FLOAT, int8_t, float)
            LOAD_CASE(TYPE_UINT8_AS_FLOAT, uint8_t, float)
        case TYPE_BOOL: FILL(float, ((const uint8_t *)source)[i * stride] != 0);
    }
}

// Here and below, contiguous data has loops of its own, which the compiler can vectorise.
void load_elements(void *target, const void *source, Int type, Int stride, Int count) {
    if (stride == 1) {
        load_with_stride(target, source, type, 1, count);
    } else {
        load_with_stride(target, source, type, stride, count);
    }
}

ALWAYS_INLINE Register as_whole(Register source) { return (Register){source.data, -1}; }

ALWAYS_INLINE void store_register(void *target, Register source, Int type, Int count) {
#define STORE_CASE(name, Stored, Held) \
    case name: FILL(Stored, (Stored)ELEMENT(Held, source));
    switch (type) {
        FOR_EACH_PLAIN_TYPE(STORE_CASE)
        case TYPE_FLOAT16: FILL(uint16_t, to_half(ELEMENT(float, source)));
        case TYPE_INT8_AS_FLOAT:
        case TYPE_UINT8_AS_FLOAT: FILL(uint8_t, isnan(ELEMENT(float, source)) ? 0 : (int32_t)ELEMENT(float, source));
        case TYPE_BOOL: FILL(uint8_t, ELEMENT(float, source) != 0);
    }
}

void store_elements(void *target, Register source, Int type, Int count) {
    if (source.mask) {
        store_register(target, as_whole(source), type, count);
    } else {
        store_register(target, source, type, count);
    }
}

ALWAYS_INLINE bool is_integer(Int type) { return type >= TYPE_INT8; }
ALWAYS_INLINE bool is_unsigned(Int type) { return type >= TYPE_UINT8; }

// The value that remains when 64 bits are stored in an integer of `type`.
ALWAYS_INLINE Int wrapped(uint64_t value, Int type) {
    int spare = 64 - 8 * element_bytes(type);
    return is_unsigned(type) ? (Int)(value << spare >> spare) : (Int)(value << spare) >> spare;
}

static uint64_t integer_power(Int base, Int exponent, bool is_signed) {
    if (is_signed && exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, square = base;
    for (uint64_t bits = exponent; bits; bits >>= 1, square *= square)
        if (bits & 1) result *= square;
    return result;
}

static uint64_t integer_division(Int op, Int a, Int b, bool is_signed) {
    bool gives_quotient = op == OP_DIV || op == OP_FLOORDIV;
    if (b == 0) return 0;
    if (!is_signed) return gives_quotient ? (uint64_t)a / b : (uint64_t)a % b;
    if (b == -1) return gives_quotient ? -(uint64_t)a : 0;  // the lowest integer would trap
    if (gives_quotient) return op == OP_DIV ? a / b : floor_div(a, b);
    return op == OP_MOD && a % b && (a < 0) != (b < 0) ? a % b + b : a % b;
}

ALWAYS_INLINE uint64_t on_integers(Int op, Int a, Int b, bool is_signed) {
    uint64_t x = a, y = b;  // which wrap round
    bool is_less = is_signed ? a < b : x < y, is_negative = is_signed && a < 0;
    switch (op) {
        case OP_ADD: return x + y;
        case OP_SUB: return x - y;
        case OP_MUL: return x * y;
        case OP_POW: return integer_power(a, b, is_signed);
        case OP_MAX: return is_less ? y : x;
        case OP_MIN: return is_less ? x : y;
        case OP_PRELU: return is_negative ? x * y : x;
        case OP_EQUAL: return a == b;
        case OP_NOT_EQUAL: return a != b;
        case OP_LESS_THAN: return is_less;
        case OP_LESS_EQUAL: return is_less || a == b;
        case OP_GREATER_THAN: return !is_less && a != b;
        case OP_GREATER_EQUAL: return !is_less;
        case OP_BITWISE_AND: return x & y;
        case OP_BITWISE_OR: return x | y;
        case OP_BITWISE_XOR: return x ^ y;
        case OP_BITWISE_NOT: return ~x;
        case OP_BITWISE_LEFT_SHIFT: return y < 64 ? x << y : 0;
        case OP_BITWISE_RIGHT_SHIFT: return is_signed ? (uint64_t)(a >> (y < 64 ? y : 63)) : y < 64 ? x >> y : 0;
        case OP_RELU: return is_negative ? 0 : x;
        case OP_ABS: return is_negative ? -x : x;
        case OP_NEGATIVE: return -x;
        case OP_SIGN: return is_negative ? -1 : a != 0;
        case OP_MOD: return x < y && b > 0 ? x : integer_division(op, a, b, is_signed);  // most indices do not wrap
        default: return integer_division(op, a, b, is_signed);
    }
}

static double real_modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }

static double on_any_reals(Int op, double a, double b, double c) {
    static double (*const functions[])(double) = {[OP_ABS] = fabs,
                                                  [OP_FLOOR] = floor,
                                                  [OP_CEIL] = ceil,
                                                  [OP_ROUND] = rint,
                                                  [OP_SQRT] = sqrt,
                                                  [OP_EXP] = exp,
                                                  [OP_EXPM1] = expm1,
                                                  [OP_LOG] = log,
                                                  [OP_LOG1P] = log1p,
                                                  [OP_ERF] = erf,
                                                  [OP_SIN] = sin,
                                                  [OP_COS] = cos,
                                                  [OP_TAN] = tan,
                                                  [OP_SINH] = sinh,
                                                  [OP_COSH] = cosh,
                                                  [OP_TANH] = tanh,
                                                  [OP_ASIN] = asin,
                                                  [OP_ACOS] = acos,
                                                  [OP_ATAN] = atan,
                                                  [OP_ASINH] = asinh,
                                                  [OP_ACOSH] = acosh,
                                                  [OP_ATANH] = atanh,
                                                  [OP_SOFTPLUS] = real_softplus};
    switch (op) {
        case OP_CLIP: return (a < b ? b : a) > c ? c : a < b ? b : a;
        case OP_MULTIPLY_ADD: return a * b + c;
        case OP_FLOORDIV: return b == 0 ? a / b : rint((a - fmod(a, b)) / b) - (fmod(a, b) * copysign(1, b) < 0);
        case OP_MOD: return real_modulo(a, b);
        case OP_FMOD: return fmod(a, b);
        case OP_POW: return pow(a, b);
        case OP_MAX: return a > b || isnan(a) ? a : b;
        case OP_MIN: return a < b || isnan(a) ? a : b;
        case OP_ATAN2: return atan2(a, b);
        case OP_PRELU: return a < 0 ? a * b : a;
        case OP_EQUAL: return a == b;
        case OP_NOT_EQUAL: return a != b;
        case OP_LESS_THAN: return a < b;
        case OP_LESS_EQUAL: return a <= b;
        case OP_GREATER_THAN: return a > b;
        case OP_GREATER_EQUAL: return a >= b;
        case OP_RELU: return a < 0 ? 0 : a;
        case OP_NEGATIVE: return -a;
        case OP_SIGN: return a > 0 ? 1 : a < 0 ? -1 : a;
        case OP_RSQRT: return 1 / sqrt(a);
        case OP_SIGMOID: return 1 / (1 + exp(-a));
        case OP_SILU: return a / (1 + exp(-a));
        case OP_MISH: return a * tanh(real_softplus(a));
        case OP_HARD_SWISH: return a * on_any_reals(OP_CLIP, a + 3, 0, 6) / 6;
        case OP_GELU: return 0.5 * a * erfc(-a * sqrt(0.5));
        case OP_GELU_TANH: return 0.5 * a * (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * a * a * a)));
        default: return functions[op](a);
    }
}

ALWAYS_INLINE double on_reals(Int op, double a, double b, double c) {
    switch (op) {
        case OP_ADD: return a + b;
        case OP_SUB: return a - b;
        case OP_MUL: return a * b;
        case OP_DIV: return a / b;
        default: return on_any_reals(op, a, b, c);
    }
}

ALWAYS_INLINE double real_at(Register source, Int type, Int i) {
    if (is_widened_to_float(type)) return ELEMENT(float, source);
    if (type == TYPE_FLOAT64) return ELEMENT(double, source);
    return type == TYPE_UINT64 ? (double)ELEMENT(uint64_t, source) : (double)ELEMENT(Int, source);
}

// C leaves a value out of range undefined. Here it is the lowest int32 or int64, as in x86's own conversions.
static uint64_t truncated(double value, Int type) {
    if (type != TYPE_UINT32 && element_bytes(type) <= 4 && !(fabs(value) < 0x1p31)) return INT32_MIN;
    if (type != TYPE_UINT64 && value >= 0x1p63) return INT64_MIN;
    return value >= 0x1p63 && value < 0x1p64 ? (uint64_t)value
                                             : (uint64_t)(fabs(value) < 0x1p63 ? (Int)value : INT64_MIN);
}

static void cast(void *target, Int type, Register a, Int from, Int count) {
    switch (type) {
        case TYPE_FLOAT32:  // not through a double, which would round a large integer twice
            FILL(float, from == TYPE_INT64    ? (float)ELEMENT(Int, a)
                        : from == TYPE_UINT64 ? (float)ELEMENT(uint64_t, a)
                                              : (float)real_at(a, from, i));
        case TYPE_FLOAT16: FILL(float, from_half(to_half(real_at(a, from, i))));
        case TYPE_BOOL: FILL(float, real_at(a, from, i) != 0);
        case TYPE_FLOAT64: FILL(double, real_at(a, from, i));
        default:
            FILL(Int, wrapped(is_integer(from) ? ELEMENT(uint64_t, a) : truncated(real_at(a, from, i), type), type));
    }
}

static void map_elements(Int op, Int type, void *target, Register a, Register b, Register c, Int count) {
    for (Int i = 0; i < count; i++) {
        if (is_integer(type)) {
            uint64_t result = on_integers(op, ELEMENT(Int, a), ELEMENT(Int, b), !is_unsigned(type));
            if (is_comparison(op)) {
                ((float *)target)[i] = (int)result;
            } else {
                ((Int *)target)[i] = wrapped(result, type);
            }
        } else {
            double result = on_reals(op, real_at(a, type, i), real_at(b, type, i), real_at(c, type, i));
            if (type == TYPE_FLOAT64 && !is_comparison(op)) {
                ((double *)target)[i] = result;
            } else {
                ((float *)target)[i] = result;
            }
        }
    }
}

enum { WIDE_BLOCK = 128 };

ALWAYS_INLINE bool is_held_wide(Int type) { return is_held_as_float(type) || element_bytes(type) == 8; }

static Register widened(Int *buffer, Register source, Int type, Int first, Int count) {
    const char *data = (const char *)source.data + (first & source.mask) * held_bytes(type);
    if (is_held_wide(type)) return (Register){data, source.mask};
    load_elements(buffer, data, type, 1, source.mask ? count : 1);
    return (Register){buffer, source.mask};
}

void run_scalar_instruction(const Instruction *instruction, const Register *registers, void *target, Int count) {
    const Int op = instruction->op, type = instruction->type, from = op == OP_CAST ? instruction->immediate : type;
    if (op == OP_CALL) {
        call_elementwise(instruction, registers, target, count);
        return;
    }
    const Int result_type = is_comparison(op) ? TYPE_BOOL : type;  // floats are compared by vector code
    for (Int first = 0; first < count; first += WIDE_BLOCK) {
        const Int run = min_int(WIDE_BLOCK, count - first);
        Int buffers[4][WIDE_BLOCK];
        const Register a = widened(buffers[0], registers[instruction->a], from, first, run);
        const Register b =
            instruction->b == instruction->a ? a : widened(buffers[1], registers[instruction->b], from, first, run);
        const Register c =
            instruction->c == instruction->b ? b : widened(buffers[2], registers[instruction->c], from, first, run);
        void *place = (char *)target + first * held_bytes(result_type);
        void *results = is_held_wide(result_type) ? place : buffers[3];
        if (op == OP_CAST) {
            cast(results, type, a, from, run);
        } else {
            map_elements(op, type, results, a, b, c, run);
        }
        if (results != place) store_elements(place, (Register){results, -1}, result_type, run);
    }
}

// One element of any type. Floats are widened to double.
typedef union {
    float narrow;
    double real;
    Int integer;
} Number;

ALWAYS_INLINE Number read_number(const char *source, Int type) {
    if (type == TYPE_FLOAT32) return (Number){.real = *(const float *)source};
    Number number;
    load_elements(&number, source, type, 0, 1);
    return is_widened_to_float(type) ? (Number){.real = number.narrow} : number;
}

static void write_number(char *target, Number number, Int type) {
    if (is_widened_to_float(type)) number = (Number){.narrow = number.real};
    store_elements(target, (Register){&number, 0}, type, 1);
}

static Number identity_of(Int op, Int type) {
    if (op != OP_MAX && op != OP_MIN)
        return is_integer(type) ? (Number){.integer = op == OP_MUL} : (Number){.real = op == OP_MUL};
    if (type == TYPE_BOOL) return (Number){.real = op == OP_MIN};
    if (!is_integer(type)) return (Number){.real = op == OP_MIN ? INFINITY : -INFINITY};
    uint64_t lowest = is_unsigned(type) ? 0 : (uint64_t)1 << (8 * element_bytes(type) - 1);
    return (Number){.integer = wrapped(op == OP_MIN ? ~lowest : lowest, type)};
}

static Int find_extreme(const char *x, Int stride, Int count, Int type, bool wants_largest) {
    Number best = read_number(x, type);
    Int position = 0, op = wants_largest ? OP_GREATER_THAN : OP_LESS_THAN;
    for (Int i = 1; i < count && (is_integer(type) || !isnan(best.real)); i++) {
        Number number = read_number(x + i * stride, type);
        bool is_better = is_integer(type) ? on_integers(op, number.integer, best.integer, !is_unsigned(type))
                         : wants_largest  ? !(number.real <= best.real)
                                          : !(number.real >= best.real);
        if (is_better) best = number, position = i;
    }
    return position;
}

static void reduce_line(const Reduce *reduce, char *out, const char *x) {
    static const Int ops[] = {[REDUCE_SUM] = OP_ADD, [REDUCE_MEAN] = OP_ADD, [REDUCE_PROD] = OP_MUL,
                              [REDUCE_MAX] = OP_MAX, [REDUCE_MIN] = OP_MIN,  [REDUCE_CUMSUM] = OP_ADD};
    const Int type = reduce->type, stride = reduce->inner * element_bytes(type), op = ops[reduce->op];
    if (finds_position(reduce)) {
        *(Int *)out = find_extreme(x, stride, reduce->count, type, reduce->op == REDUCE_ARG_MAX);
        return;
    }
    Number total = identity_of(op, type);
    for (Int i = 0; i < reduce->count; i++) {
        Number number = read_number(x + i * stride, type);
        if (is_integer(type)) {
            total.integer = on_integers(op, total.integer, number.integer, !is_unsigned(type));
        } else {
            total.real = on_reals(op, total.real, number.real, 0);
        }
        if (reduce->op == REDUCE_CUMSUM) write_number(out + i * stride, total, type);
    }
    if (reduce->op == REDUCE_MEAN) total.real /= reduce->count;
    if (reduce->op != REDUCE_CUMSUM) write_number(out, total, type);
}

static void scalar_reduce_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Reduce *reduce = job->command;
    const Int inner = reduce->inner, bytes = element_bytes(reduce->type);
    const Int out_bytes = finds_position(reduce) ? (Int)sizeof(Int) : bytes;
    const Range lines = share_of(reduce->outer * inner, min_int(inner, CACHE_LINE / bytes), part, job->parts);
    for (Int line = lines.begin, columns; line < lines.end; line += columns) {
        const Int column = line % inner, start = (line - column) * reduce->count + column;
        columns = min_int(min_int(inner - column, lines.end - line), MOST_REDUCED_COLUMNS);
        const char *x = (char *)pointer_at(job->call, reduce->x) + start * bytes;
        char *out =
            (char *)pointer_at(job->call, reduce->out) + (reduce->op == REDUCE_CUMSUM ? start : line) * out_bytes;
        if (typed_loops(job->call)->reduce(
                &(Reduction){x, out, reduce->op, reduce->type, reduce->count, columns, inner}))
            continue;
        for (Int i = 0; i < columns; i++) reduce_line(reduce, out + i * out_bytes, x + i * bytes);
    }
}

void run_scalar_reduce(const Call *call, const void *command) {
    const Reduce *reduce = command;
    Int lines = reduce->outer * reduce->inner;
    Job job = {call, reduce, count_parts(call, lines, lines * (reduce->count + 10.0))};
    run_tasks(call, scalar_reduce_task, &job, job.parts);
}

void run_write_integers(const Call *call, const void *command) {
    const WriteIntegers *write = command;
    char *out = pointer_at(call, write->out);
    for (Int i = 0; i < write->values.count; i++) {
        Int value = ITEMS(Integer, write->values)[i].value;
        Number number = is_integer(write->type) ? (Number){.integer = value} : (Number){.real = value};
        write_number(out + i * element_bytes(write->type), number, write->type);
    }
}

void run_write_range(const Call *call, const void *command) {
    const WriteRange *range = command;
    Int *out = pointer_at(call, range->out);
    for (Int i = 0; i < range->count; i++) out[i] = i;
}
