#include "plugin_functions.h"

#include "../lite_cpu/include/lite_kernel.h"

enum {
    MOST_CHUNKS = 256,  // enough to balance the threads and to stop soon, and few enough to cost microseconds
    BROADCAST_FLOATS = 512,
};

typedef struct {
    const Call *call;
    const PluginCall *command;
    void *const *buffers;
    Int chunks;
} PluginJob;

static void run_chunk(const void *argument, Int chunk, Workspace *workspace) {
    const PluginJob *job = argument;
    const PluginCall *command = job->command;
    if (must_stop(job->call, workspace)) return;
    void *scratch = take(job->call, workspace, command->scratch_bytes);
    if (!scratch) return;
    LiteKernel *function = (LiteKernel *)(uintptr_t)command->function;
    Range items = share_of(command->count, command->grain, chunk, job->chunks);
    int code = function(job->buffers, ITEMS(int64_t, command->integers), ITEMS(double, command->reals), items.begin,
                        items.end, scratch);
    if (code) report_fault(job->call, FAULT_PLUGIN, code, 0);
}

void run_plugin_call(const Call *call, const void *argument) {
    const PluginCall *command = argument;
    if (command->count <= 0) return;
    void **buffers = take(call, call->workspace, command->buffers.count * sizeof *buffers);
    if (!buffers) return;
    for (Int i = 0; i < command->buffers.count; i++)
        buffers[i] = pointer_at(call, ITEMS(Pointer, command->buffers)[i].to);
    PluginJob job = {call, command, buffers, clamp_int(command->count / command->grain, 1, MOST_CHUNKS)};
    run_tasks(call, run_chunk, &job, job.chunks);
}

void call_elementwise(const Instruction *instruction, const Register *registers, float *target, Int count) {
    LiteElementwise *function = (LiteElementwise *)(uintptr_t)instruction->immediate;
    const Register sources[] = {registers[instruction->a], registers[instruction->b], registers[instruction->c]};
    _Alignas(CACHE_LINE) float repeated[3][BROADCAST_FLOATS];
    for (Int done = 0; done < count; done += BROADCAST_FLOATS) {
        const Int run = min_int(BROADCAST_FLOATS, count - done);
        const float *operands[3];
        for (int i = 0; i < 3; i++) {
            const float *data = sources[i].data;
            operands[i] = sources[i].mask ? data + done : repeated[i];
            for (Int j = 0; !sources[i].mask && j < run; j++) repeated[i][j] = *data;
        }
        function(operands[0], operands[1], operands[2], target + done, run);
    }
}
