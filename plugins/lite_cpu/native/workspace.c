#include "workspace.h"

#include <stdatomic.h>

#include "system.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
#endif

// Large buffers bypass malloc, which would keep their pages after they are freed.
enum { HUGE_PAGE = 2 << 20, LEAST_MAPPED_OVERFLOW = 2 * HUGE_PAGE };

// What did not fit in the block. It is freed on release, and the block grows once nothing is in use.
typedef struct Overflow {
    struct Overflow *earlier;
    Int position, size;
} Overflow;

struct Workspace {
    _Alignas(CACHE_LINE) char *block;
    Int capacity, used, peak;
    Overflow *overflow;
    atomic_bool is_borrowed, must_free;
    Int worker;
    Workspace *next;
    Lookahead lookahead;
};

// The list only ever grows, so it needs no lock that a fork could leave held.
static Workspace *_Atomic workspaces;

static void replace_block(Workspace *workspace, Int capacity) {
    if (workspace->block) {
        ASAN_UNPOISON_MEMORY_REGION(workspace->block, workspace->capacity);
        unmap_pages(workspace->block, workspace->capacity);
    }
    workspace->block = capacity ? map_pages(capacity) : NULL;
    workspace->capacity = workspace->block ? capacity : 0;
    workspace->peak = 0;
    ASAN_POISON_MEMORY_REGION(workspace->block, workspace->capacity);
}

static bool try_to_borrow(Workspace *workspace) {
    return !workspace->is_borrowed && !atomic_exchange(&workspace->is_borrowed, true);
}

Workspace *workspace_borrow(Int worker) {
    for (Workspace *workspace = workspaces; workspace; workspace = workspace->next)
        if (workspace->worker == worker && try_to_borrow(workspace)) return workspace;
    Workspace *workspace = allocate_lines(sizeof *workspace);
    if (!workspace) return NULL;
    *workspace = (Workspace){.is_borrowed = true, .worker = worker, .next = workspaces};
    while (!atomic_compare_exchange_weak(&workspaces, &workspace->next, workspace)) continue;
    return workspace;
}

void workspace_return(Workspace *workspace) {
    workspace_release(workspace, 0);
    atomic_store_explicit(&workspace->is_borrowed, false, memory_order_release);
}

void workspace_free_all(void) {
    for (Workspace *workspace = workspaces; workspace; workspace = workspace->next) {
        workspace->must_free = true;
        if (try_to_borrow(workspace)) workspace_return(workspace);
    }
}

void *workspace_take(Workspace *workspace, Int bytes) {
    Int position = workspace->used, size = round_up(bytes, CACHE_LINE) + CACHE_LINE;
    char *memory;
    if (position + size <= workspace->capacity) {
        memory = workspace->block + position;
        ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    } else {
        Overflow *overflow = size < LEAST_MAPPED_OVERFLOW ? allocate_lines(size) : map_pages(size);
        if (!overflow) return NULL;
        *overflow = (Overflow){workspace->overflow, position, size};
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
        Overflow *overflow = workspace->overflow;
        workspace->overflow = overflow->earlier;
        if (overflow->size < LEAST_MAPPED_OVERFLOW) {
            free_lines(overflow);
        } else {
            unmap_pages(overflow, overflow->size);
        }
    }
    if (mark < workspace->capacity)
        ASAN_POISON_MEMORY_REGION(workspace->block + mark, min_int(workspace->used, workspace->capacity) - mark);
    workspace->used = mark;
    if (mark > 0) return;
    if (workspace->must_free) {
        workspace->must_free = false;
        replace_block(workspace, 0);
    } else if (workspace->peak > workspace->capacity) {
        // Half again, so that slowly growing inputs seldom move it. Pages that are never touched cost nothing.
        replace_block(workspace, round_up(workspace->peak * 3 / 2, 2 * HUGE_PAGE));
    }
}

Lookahead *workspace_lookahead(Workspace *workspace) { return &workspace->lookahead; }
