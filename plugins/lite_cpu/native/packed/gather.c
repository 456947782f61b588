// Looking up rows of a packed table. It lies in a product's strips, so that tied weights are held once.
#include "product.h"

static void widen_row(const PackedJob *table, Int row, float *out) {
    const Int lanes = table->call->instruction_set->lanes, strip = row / lanes, lane = row % lanes;
    const int bits = table->bits, sign_bit = table->sign_bits & 0xff;
    const uint32_t *words = table->weights + strip * table->strip_words * lanes + lane, mask = (1 << bits) - 1;
    for (Int block = 0, k = 0; block < table->blocks; block++) {
        const Int position = (strip * table->blocks + block) * lanes + lane;
        const Int end = min_int(table->length, k + table->block_size);
        const float scale = table->scales[position];
        const float zero_point = !table->zero_points ? table->zero_point
                                 : table->has_float_zero_points
                                     ? ((const float *)table->zero_points)[position] + sign_bit
                                     : ((const uint8_t *)table->zero_points)[position] ^ sign_bit;
        for (; k < end; words += lanes) {
            uint32_t word = *words ^ table->sign_bits;
            for (int used = 0; used < 32 && k < end; used += bits, word >>= bits)
                out[k++] = ((table->codebook ? table->codebook[word & mask] : word & mask) - zero_point) * scale;
        }
    }
}

static void gather_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const PackedGather *gather = job->command;
    const PackedJob table = resolve_packed_rows(job->call, &gather->table);
    const void *index = pointer_at(job->call, gather->index);
    Range own = share_of(gather->count, 1, part, job->parts);
    for (Int i = own.begin; i < own.end; i++) {
        Int row = gather->index_bytes == 8 ? ((const int64_t *)index)[i] : ((const int32_t *)index)[i];
        if (row < (gather->wraps ? -table.columns : 0) || row >= table.columns) {
            report_fault(job->call, FAULT_INDEX, row, table.columns);
            return;
        }
        widen_row(&table, row < 0 ? row + table.columns : row, floats_at(job->call, gather->out) + i * table.length);
    }
}

void run_packed_gather(const Call *call, const void *command) {
    const PackedGather *gather = command;
    Job job = {call, gather, count_parts(call, gather->count, 3.0 * gather->count * gather->table.length)};
    run_tasks(call, gather_task, &job, job.parts);
}
