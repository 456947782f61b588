#include "workspace.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
#endif

enum { HUGE_PAGE = 2 << 20 };

// What did not fit in the block. It is freed on release, and the block grows once nothing is in use.
typedef struct Overflow {
    struct Overflow *earlier;
    Int position;
} Overflow;

struct Workspace {
    char *block;
    Int capacity, used, peak;
    Overflow *overflow;
};

// Mapped rather than allocated, so that an outgrown block goes back to the system at once.
static void replace_block(Workspace *workspace, Int capacity) {
    if (workspace->block) {
        ASAN_UNPOISON_MEMORY_REGION(workspace->block, workspace->capacity);
        munmap(workspace->block, workspace->capacity);
    }
    workspace->block = NULL;
    workspace->capacity = 0;
    if (capacity == 0) return;
    void *block = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return;
#ifdef MADV_HUGEPAGE
    madvise(block, capacity, MADV_HUGEPAGE);
#endif
    ASAN_POISON_MEMORY_REGION(block, capacity);
    workspace->block = block;
    workspace->capacity = capacity;
}

static void destroy_workspace(void *workspace) {
    replace_block(workspace, 0);
    free(workspace);
}

static pthread_key_t key;
static void create_key(void) { pthread_key_create(&key, destroy_workspace); }

Workspace *workspace_of_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    Workspace *workspace = pthread_getspecific(key);
    if (!workspace && (workspace = calloc(1, sizeof *workspace))) pthread_setspecific(key, workspace);
    return workspace;
}

void *workspace_take(Workspace *workspace, Int bytes) {
    Int position = workspace->used, size = round_up(bytes, CACHE_LINE) + CACHE_LINE;
    char *memory;
    if (position + size <= workspace->capacity) {
        memory = workspace->block + position;
        ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    } else {
        Overflow *overflow = aligned_alloc(CACHE_LINE, size);
        if (!overflow) return NULL;
        *overflow = (Overflow){workspace->overflow, position};
        workspace->overflow = overflow;
        memory = (char *)overflow + CACHE_LINE;
    }
    workspace->used += size;
    workspace->peak = max_int(workspace->peak, workspace->used);
    return memory;
}

Int workspace_mark(const Workspace *workspace) { return workspace->used; }

void workspace_release(Workspace *workspace, Int mark) {
    while (workspace->overflow && workspace->overflow->position >= mark) {
        Overflow *earlier = workspace->overflow->earlier;
        free(workspace->overflow);
        workspace->overflow = earlier;
    }
    if (mark < workspace->capacity)
        ASAN_POISON_MEMORY_REGION(workspace->block + mark, min_int(workspace->used, workspace->capacity) - mark);
    workspace->used = mark;
    if (mark == 0 && workspace->peak > workspace->capacity) {
        // Half again, so that slowly growing inputs seldom move it. Pages that are never touched cost nothing.
        replace_block(workspace, round_up(workspace->peak * 3 / 2, 2 * HUGE_PAGE));
        workspace->peak = 0;
    }
}
