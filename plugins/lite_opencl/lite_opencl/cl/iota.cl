// Writes 0, 1, 2, ... if `is_iota`, and otherwise up to eight given integers. Each has `width` bytes.

typedef struct {
    Offset out;
    long values[8];
    int count, width, is_iota;
} Arguments;

kernel void run(const Arguments a, global uchar *restrict out) {
    SEEK(out);
    const uint id = get_global_id(0);
    if (id >= a.count) return;
    long value = id;
    UNROLLED_FOR (i, 8)
        if (!a.is_iota && id == i) value = a.values[i];
    if (a.width == 8)
        ((global long *)out)[id] = value;
    else if (a.width == 4)
        ((global int *)out)[id] = value;
    else
        out[id] = value != 0;
}
