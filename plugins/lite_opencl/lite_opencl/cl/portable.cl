// The language of the toolkit's portable kernels, in OpenCL C. The host generates PORTABLE_KERNEL and OPEN_ARGUMENTS.
#define int64 long
#define uint64 ulong
#define BUFFER(T) global T *
#define SHARED local

#define MEMBER ((int)get_local_id(0))
#define GROUP_SIZE ((int)get_local_size(0))
#define EACH_ITEM(i, count) for (uint i = get_global_id(0); i < (uint)(count); i += get_global_size(0))
#define EACH_JOB(i, count) for (uint i = get_group_id(0); i < (uint)(count); i += get_num_groups(0))
#define IN_GROUP(i, count) for (uint i = get_local_id(0); i < (uint)(count); i += get_local_size(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ATOMIC_ADD atomic_add
#define ATOMIC_MAX atomic_max
#define ATOMIC_OR atomic_or

#define DIVMOD(n, divisor) divmod(&n, divisor)
#define VALUE(divisor) (divisor)
#define REPORT_FAULT atomic_cmpxchg(flag, 0, a.fault)

#if VECTOR == 4
#define LOAD_VECTOR(values, x) vstore4(LOAD4(x), 0, values)
#define STORE_VECTOR(out, values) STORE_SOME(out, vload4(0, values), 4, true)
#else
#define LOAD_VECTOR(values, x) values[0] = LOAD(x)
#define STORE_VECTOR(out, values) STORE(out, values[0])
#endif

static inline int divmod(int *n, int divisor) {
    const int whole = (uint)*n / (uint)divisor, rest = *n - whole * divisor;
    *n = whole;
    return rest;
}
