// All that differs between Linux, macOS and Windows. No other C file includes a header of the operating system.
#pragma once

#include "base.h"

typedef struct {
    Int level1, level2;
} CacheSizes;

// The data caches of one of the fastest cores, or its share of them. A size that the system does not tell is 0 or less.
CacheSizes read_cache_sizes(void);
extern CacheSizes cache_sizes;  // those, or a guess

#if defined(__x86_64__)
// Whether AVX-512 may be used although XCR0 says that its registers are not saved.
bool saves_avx512_on_demand(void);
bool permit_amx(void);
#else
bool has_dotprod(void);
bool has_i8mm(void);
#endif

double monotonic_seconds(void);
// It may lag behind `monotonic_seconds` by a few milliseconds, but can take a fifth of the time to read.
double recent_seconds(void);

// Pages that go straight back to the system when they are unmapped. NULL if memory has run out.
void *map_pages(Int bytes);
void unmap_pages(void *pages, Int bytes);
// From the heap, aligned to a cache line. `bytes` is a multiple of one.
void *allocate_lines(Int bytes);
void free_lines(void *lines);
// Give the pages of freed heap blocks back to the system.
void trim_heap(void);

// A thread that gets no signals and is never joined.
bool start_thread(void *(*function)(void *), void *argument);
void yield_thread(void);
void call_in_forked_child(void (*function)(void));

// The one mutex and condition variable that workers sleep on. A forked child must renew them.
void lock_sleepers(void);
void unlock_sleepers(void);
void wait_as_sleeper(void);
void wake_sleepers(void);
void renew_sleepers(void);

// A pipe that Python accepts as its wakeup fd. Reading never blocks, and gives 0 or less if nothing is there.
bool open_pipe(int ends[2]);
void close_pipe(const int ends[2]);
Int read_pipe(int end, char *bytes, Int most);
// To the application's wakeup fd. It may be full or closed, and the bytes are then dropped, as Python would drop them.
void write_wakeup_fd(int fd, const char *bytes, Int count);
