// What another plugin's CUDA source needs beyond intrinsics.h: three axes, and arguments by value.
// `words` is `PluginNode.values`. A kernel's accesses are not checked here.
#define __global__
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y, z;
};

static const long long *launch_words;

inline dim3 as_dim3(const long long *sizes) { return {(unsigned)sizes[0], (unsigned)sizes[1], (unsigned)sizes[2]}; }

inline dim3 position(unsigned flat, dim3 sizes) {
    return {flat % sizes.x, flat / sizes.x % sizes.y, flat / sizes.x / sizes.y};
}

inline dim3 block_index() { return position(blockIdx.x, as_dim3(launch_words)); }
inline dim3 thread_index() { return position(threadIdx.x, as_dim3(launch_words + 3)); }
#define gridDim as_dim3(launch_words)
#define blockDim as_dim3(launch_words + 3)
#define blockIdx block_index()
#define threadIdx thread_index()

template <class... Parameters, unsigned long... POSITIONS>
void call_with_words(void (*kernel)(Parameters...), std::index_sequence<POSITIONS...>) {
    kernel(*(Parameters *)(launch_words + 7 + POSITIONS)...);
}

template <class... Parameters>
void run_thread(void (*kernel)(Parameters...), const long long *words) {
    launch_words = words;
    if (threadIdx.z < blockDim.z) call_with_words(kernel, std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
int list_parameters(void (*)(Parameters...), int *bytes) {
    int count = 0;
    ((bytes[count++] = sizeof(Parameters)), ...);
    return count;
}

#define EXPORT_KERNEL(kernel)                                                             \
    extern "C" void emulated_thread(long long *words, void *) { run_thread(kernel, words); } \
    extern "C" int emulated_parameters(int *bytes) { return list_parameters(kernel, bytes); }
