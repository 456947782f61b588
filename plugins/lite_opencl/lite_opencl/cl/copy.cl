// A strided copy of elements of `width` bytes. The axes are listed innermost first, and only `rank` of them are used.

typedef struct {
    Offset x, out;
    int count, width, rank;
    int shape[AXES], x_strides[AXES], out_strides[AXES];
} Arguments;

kernel void run(const Arguments a, global const uchar *restrict x, global uchar *restrict out) {
    SEEK(x), SEEK(out);
    uint rest = get_global_id(0);
    if (rest >= a.count) return;
    int from = 0, to = 0;
    UNROLLED_FOR (axis, AXES) {
        const uint outer = axis + 1 < a.rank ? rest / a.shape[axis] : 0, position = rest - outer * a.shape[axis];
        from += position * a.x_strides[axis];
        to += position * a.out_strides[axis];
        rest = outer;
    }
    move_element(out, to, x, from, a.width);
}
