// Replays the calls that remote.py sends. Each memory is an allocation of its own, so a sanitizer knows its bounds.
// With --twice, a second thread replays a copy at the same time and competes for the pool. It is stopped midway.
#include <pthread.h>
#include <stdio.h>

#include "byte_gemm.h"
#include "instruction_sets.h"

typedef struct {
    Int instruction_set, extensions, threads, blocks;
} Request;

typedef struct {
    Request request;
    const InstructionSet *set;
    Int *sizes;
    void **blocks;  // the commands, and then the regions from 1 on
    Fault fault;
    Int polls_left;  // until the run is cancelled; 0 stands for never
} Run;

static void *receive(Int bytes) {
    void *data = malloc(bytes);
    if ((Int)fread(data, 1, bytes, stdin) < bytes) _Exit(0);
    return data;
}

static Int count_down(void *argument) {
    Run *run = argument;
    return run->polls_left && !--run->polls_left ? FAULT_CANCELLED : FAULT_NONE;
}

static void *replay_run(void *argument) {
    Run *run = argument;
    uintptr_t regions[run->request.blocks];
    for (Int i = 0; i < run->request.blocks; i++) regions[i] = i ? (uintptr_t)run->blocks[i] : 0;
    Call call = {run->set, regions, run->request.threads, .fault = &run->fault,
                 .poll = count_down, .poll_argument = run, .extensions = run->request.extensions};
    replay(&call, run->blocks[0], run->sizes[0] / sizeof(Int), NULL);
    return NULL;
}

static void replay_twice(Run *run) {
    void *copies[run->request.blocks];
    static Int runs;
    Run rival = {run->request, run->set, run->sizes, copies, .polls_left = runs++ % 16};
    for (Int i = 0; i < run->request.blocks; i++) copies[i] = memcpy(malloc(run->sizes[i]), run->blocks[i], run->sizes[i]);
    pthread_t thread;
    pthread_create(&thread, NULL, replay_run, &rival);
    replay_run(run);
    pthread_join(thread, NULL);
    for (Int i = 0; i < run->request.blocks; i++) free(copies[i]);
}

// Two lines of JSON: what the extension's `instruction_sets` and `byte_gemms` return.
static void describe(const InstructionSet *const *sets) {
#ifdef MODEL_EXTENSIONS
    const Int extensions = ~(Int)(ARM_DOTPROD | ARM_I8MM);
#else
    const Int extensions = detected_extensions & (request_amx() ? -1 : ~(Int)(AMX_INT8 | AMX_BF16));
#endif
    for (int i = 0; sets[i]; i++)
        printf("%s[\"%s\", %ld, %ld, %ld]", i ? ", " : "[", sets[i]->name, sets[i]->extensions & extensions,
               sets[i]->lanes, sets[i]->most_paired_columns);
    puts("]");
    for (int i = 0; BYTE_GEMMS[i]; i++) {
        const ByteGemm *gemm = BYTE_GEMMS[i];
        printf("%s[\"%s\", \"%s\", %ld, %ld, %ld, %ld, %ld]", i ? ", " : "[", gemm->name, gemm->instruction_set,
               gemm->extensions, gemm->panel_columns, gemm->column_granule, gemm->depth_granule, gemm->interleaved);
    }
    puts("]");
}

int main(int count, char **arguments) {
    const InstructionSet *const *sets = detect_processor();
    describe(sets);
    while (fflush(stdout) == 0) {
        Request *request = receive(sizeof *request);
        void *blocks[request->blocks];
        Run run = {*request, sets[request->instruction_set], receive(request->blocks * sizeof(Int)), blocks};
        for (Int i = 0; i < request->blocks; i++) blocks[i] = receive(run.sizes[i]);
        if (count > 1 && !strcmp(arguments[1], "--twice")) {
            replay_twice(&run);
        } else {
            replay_run(&run);
        }
        fwrite(&run.fault, sizeof run.fault, 1, stdout);
        for (Int i = 0; i < request->blocks; i++) {
            fwrite(blocks[i], 1, run.sizes[i], stdout);
            free(blocks[i]);
        }
        free(run.sizes);
        free(request);
    }
}
