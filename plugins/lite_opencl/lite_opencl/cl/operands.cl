// What the elementwise kernels share. The axes are listed innermost first, and only `rank` of them are used.

typedef struct {
    Offset in0, in1, in2, in3, in4, in5, in6, in7, steps, out;
    int count, rank, shape[AXES], strides[8][AXES];
    int inputs, step_count, types[8], out_type;  // for the interpreter
    float literals[LITERALS];                    // for a generated chain
} Arguments;

static inline void locate_operands(const Arguments a, uint element, int *offsets) {
    UNROLLED_FOR (i, 8) offsets[i] = 0;
    UNROLLED_FOR (axis, AXES) {
        const uint outer = axis + 1 < a.rank ? element / a.shape[axis] : 0, position = element - outer * a.shape[axis];
        UNROLLED_FOR (i, 8) offsets[i] += position * a.strides[i][axis];
        element = outer;
    }
}

typedef struct {
    float floating;
    long integer;
} Number;

#define FLOAT16 1

// `type` is the position in `_STORED` of chains.py: float, half, and then the signed and unsigned integer of each size.
static inline Number load_number(global const uchar *x, int offset, int type) {
    Number number = {0, 0};
    switch (type) {
        case 0: number.floating = ((global const float *)x)[offset]; break;
        case FLOAT16: number.floating = vload_half(offset, (global const half *)x); break;
        case 2: number.integer = ((global const char *)x)[offset]; break;
        case 3: number.integer = x[offset]; break;
        case 4: number.integer = ((global const short *)x)[offset]; break;
        case 5: number.integer = ((global const ushort *)x)[offset]; break;
        case 6: number.integer = ((global const int *)x)[offset]; break;
        case 7: number.integer = ((global const uint *)x)[offset]; break;
        default: number.integer = ((global const long *)x)[offset];
    }
    return number;
}

static inline void store_number(global uchar *out, int offset, int type, Number number) {
    if (type == 0)
        ((global float *)out)[offset] = number.floating;
    else if (type == FLOAT16)
        vstore_half_rte(number.floating, offset, (global half *)out);
    else if (type < 4)
        out[offset] = number.integer;
    else if (type < 6)
        ((global ushort *)out)[offset] = number.integer;
    else if (type < 8)
        ((global uint *)out)[offset] = number.integer;
    else
        ((global long *)out)[offset] = number.integer;
}
