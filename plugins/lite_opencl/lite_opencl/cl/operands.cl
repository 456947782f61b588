// What the elementwise kernels share. The axes come innermost first, and `rank` of them count.

typedef struct {
    Offset in0, in1, in2, in3, in4, in5, in6, in7, steps, out;
    int count, rank, shape[AXES], strides[8][AXES];
    int inputs, step_count, types[8], out_type;  // for the interpreter
    float literals[LITERALS];                    // for a printed chain
} Arguments;

static inline void locate_operands(const Arguments a, uint element, int *places) {
    UNROLLED_FOR (i, 8) places[i] = 0;
    UNROLLED_FOR (axis, AXES) {
        const uint outer = axis + 1 < a.rank ? element / a.shape[axis] : 0, position = element - outer * a.shape[axis];
        UNROLLED_FOR (i, 8) places[i] += position * a.strides[i][axis];
        element = outer;
    }
}

typedef struct {
    float real;
    long whole;
} Number;

// The types are float and half, then the signed and the unsigned integers by size.
static inline Number load_number(global const uchar *x, int place, int type) {
    Number number = {0, 0};
    switch (type) {
        case 0: number.real = ((global const float *)x)[place]; break;
        case 1: number.real = vload_half(place, (global const half *)x); break;
        case 2: number.whole = ((global const char *)x)[place]; break;
        case 3: number.whole = x[place]; break;
        case 4: number.whole = ((global const short *)x)[place]; break;
        case 5: number.whole = ((global const ushort *)x)[place]; break;
        case 6: number.whole = ((global const int *)x)[place]; break;
        case 7: number.whole = ((global const uint *)x)[place]; break;
        default: number.whole = ((global const long *)x)[place];
    }
    return number;
}

static inline void store_number(global uchar *out, int place, int type, Number number) {
    if (type == 0)
        ((global float *)out)[place] = number.real;
    else if (type == 1)
        vstore_half_rte(number.real, place, (global half *)out);
    else if (type < 4)
        out[place] = number.whole;
    else if (type < 6)
        ((global ushort *)out)[place] = number.whole;
    else if (type < 8)
        ((global uint *)out)[place] = number.whole;
    else
        ((global long *)out)[place] = number.whole;
}
