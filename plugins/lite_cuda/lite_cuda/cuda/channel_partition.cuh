// For kernels in which a block takes one partition of a sample's channels, VECTORS x VECTOR of them, and one of
// `pixel_splits` interleaved subsets of its pixels.
constexpr int PARTITION_CHANNELS = VECTORS * VECTOR, PIXELS_AT_ONCE = THREADS / VECTORS;
constexpr int PARTITIONS = ceil_div(CHANNELS, PARTITION_CHANNELS);

struct Partition {
    int sample, first_channel;
    int channel, first_pixel, pixel_step;  // of this thread
    bool has_work;

    DEVICE Partition(const Args &a, int tile) : sample(tile / PARTITIONS) {
        const int row = threadIdx.x / VECTORS;
        first_channel = tile % PARTITIONS * PARTITION_CHANNELS;
        channel = first_channel + threadIdx.x % VECTORS * VECTOR;
        first_pixel = a.pixel_splits.divmod(sample) * PIXELS_AT_ONCE + row;
        pixel_step = a.pixel_splits.value * PIXELS_AT_ONCE;
        has_work = row < PIXELS_AT_ONCE && channel < CHANNELS;
    }
};

// A small matrix[INPUTS, OUTPUTS] in the block's registers, with four threads for each column.
template <int INPUTS, int OUTPUTS>
class SmallMatrix {
    static constexpr int WIDTH = THREADS / 4, ROUNDS = ceil_div(OUTPUTS, WIDTH), DEPTH = ceil_div(INPUTS, 4);
    const int part = threadIdx.x % 4, first_column = threadIdx.x / 4;
    float weights[ROUNDS][DEPTH];

   public:
    // Only `rows` x `columns` of it exist; the rest is zero.
    DEVICE SmallMatrix(const float *matrix, int pitch, int rows, int columns) {
        UNROLLED_FOR (round, ROUNDS)
            UNROLLED_FOR (i, DEPTH) {
                const int row = i * 4 + part, column = round * WIDTH + first_column;
                weights[round][i] = load_or_zero<1>(matrix + row * pitch + column, row < rows && column < columns)[0];
            }
    }

    // Calls deliver(column, sum) once for each column of vector @ matrix.
    template <class Deliver>
    DEVICE void multiply(const float *vector, Deliver deliver) const {
        UNROLLED_FOR (round, ROUNDS) {
            float sum = 0;
            UNROLLED_FOR (i, DEPTH)
                if (i * 4 + part < INPUTS) sum += vector[i * 4 + part] * weights[round][i];
            sum += from_lane(sum, threadIdx.x % 32 ^ 1);
            sum += from_lane(sum, threadIdx.x % 32 ^ 2);
            if (part == 0 && round * WIDTH + first_column < OUTPUTS) deliver(round * WIDTH + first_column, sum);
        }
    }
};

// Calls deliver(column, sum) once for each column of a table of `rows` x COLUMNS, whose elements `entry` gives. It
// needs THREADS floats of `scratch`. What `deliver` writes to shared memory is visible to all threads on return.
template <int COLUMNS, class Entry, class Deliver>
DEVICE void sum_columns(int rows, float *scratch, Entry entry, Deliver deliver) {
    constexpr int WIDTH = minimum(COLUMNS, THREADS), GROUPS = minimum(THREADS / WIDTH, 16);
    const int group = threadIdx.x / WIDTH;
    for (int first = 0; first < COLUMNS; first += WIDTH) {
        const int column = first + threadIdx.x % WIDTH;
        float sum = 0;
        if (group < GROUPS && column < COLUMNS)
            for (int row = group; row < rows; row += 8 * GROUPS) {
                float entries[8];
                UNROLLED_FOR (i, 8) entries[i] = row + i * GROUPS < rows ? entry(row + i * GROUPS, column) : 0;
                UNROLLED_FOR (i, 8) sum += entries[i];
            }
        scratch[threadIdx.x] = sum;
        __syncthreads();
        if (group == 0 && column < COLUMNS) {
            UNROLLED for (int other = 1; other < GROUPS; other++) sum += scratch[other * WIDTH + threadIdx.x];
            deliver(column, sum);
        }
        __syncthreads();
    }
}
