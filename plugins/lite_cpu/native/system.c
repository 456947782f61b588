#define _GNU_SOURCE
#include "system.h"

enum { STACK_BYTES = 8 << 20 };  // as on glibc; macOS and musl give a thread far less

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <winsock2.h>
#include <windows.h>

// The first core is listed first, and is a performance core where there are two kinds.
CacheSizes read_cache_sizes(void) {
    CacheSizes sizes = {0};
    DWORD bytes = 0;
    GetLogicalProcessorInformation(NULL, &bytes);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *entries = malloc(bytes);
    if (!entries || !GetLogicalProcessorInformation(entries, &bytes)) bytes = 0;
    for (size_t i = 0; i < bytes / sizeof *entries; i++) {
        const CACHE_DESCRIPTOR *cache = &entries[i].Cache;
        if (entries[i].Relationship != RelationCache || cache->Type == CacheInstruction) continue;
        if (cache->Level == 1 && !sizes.level1) sizes.level1 = cache->Size;
        if (cache->Level == 2 && !sizes.level2) sizes.level2 = cache->Size;
    }
    free(entries);
    return sizes;
}

bool saves_avx512_on_demand(void) { return false; }
bool permit_amx(void) { return true; }  // Windows enables the tiles for a thread when it first uses them

double monotonic_seconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / per_second.QuadPart;
}

double recent_seconds(void) { return monotonic_seconds(); }

void *map_pages(Int bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
void unmap_pages(void *pages, Int bytes) { VirtualFree(pages, 0, MEM_RELEASE); }
void *allocate_lines(Int bytes) { return _aligned_malloc(bytes, CACHE_LINE); }
void free_lines(void *lines) { _aligned_free(lines); }
void trim_heap(void) {}

bool start_thread(void *(*function)(void *), void *argument) {
    _beginthreadex_proc_type start = (_beginthreadex_proc_type)(void *)function;  // its result is never read
    uintptr_t thread = _beginthreadex(NULL, STACK_BYTES, start, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return thread;
}

void yield_thread(void) { SwitchToThread(); }
void call_in_forked_child(void (*function)(void)) {}

static SRWLOCK mutex = SRWLOCK_INIT;
static CONDITION_VARIABLE condition = CONDITION_VARIABLE_INIT;

void lock_sleepers(void) { AcquireSRWLockExclusive(&mutex); }
void unlock_sleepers(void) { ReleaseSRWLockExclusive(&mutex); }
void wait_as_sleeper(void) { SleepConditionVariableSRW(&condition, &mutex, INFINITE, 0); }
void wake_sleepers(void) { WakeAllConditionVariable(&condition); }
void renew_sleepers(void) {}

bool open_pipe(int ends[2]) { return _pipe(ends, 1 << 16, _O_BINARY | _O_NOINHERIT) == 0; }
void close_pipe(const int ends[2]) { _close(ends[0]), _close(ends[1]); }

Int read_pipe(int end, char *bytes, Int most) {
    DWORD waiting = 0;
    PeekNamedPipe((HANDLE)_get_osfhandle(end), NULL, 0, NULL, &waiting, NULL);
    return waiting ? _read(end, bytes, min_int(most, waiting)) : 0;
}

_invalid_parameter_handler _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler handler);
static void ignore(const wchar_t *check, const wchar_t *function, const wchar_t *file, unsigned line, uintptr_t spare) {}

// It is a socket, as asyncio's is, or a descriptor of the C library, which by default aborts on one that is closed.
void write_wakeup_fd(int fd, const char *bytes, Int count) {
    if (send(fd, bytes, count, 0) >= 0) return;
    if (WSAGetLastError() != WSAENOTSOCK && WSAGetLastError() != WSANOTINITIALISED) return;
    _invalid_parameter_handler earlier = _set_thread_local_invalid_parameter_handler(ignore);
    _write(fd, bytes, count);
    _set_thread_local_invalid_parameter_handler(earlier);
}

#else
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#if defined(__APPLE__)
#include <sys/sysctl.h>

// A value has 4 bytes or 8, and both processors are little-endian. 0 if this version of macOS lacks it.
static Int sysctl_number(const char *name) {
    Int number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) ? 0 : number;
}

// Apple's cores share their L2 in clusters. Level 0 has the fastest ones.
CacheSizes read_cache_sizes(void) {
    Int level1 = sysctl_number("hw.perflevel0.l1dcachesize"), sharers = sysctl_number("hw.perflevel0.cpusperl2");
    if (!level1 || !sharers) return (CacheSizes){sysctl_number("hw.l1dcachesize"), sysctl_number("hw.l2cachesize")};
    Int threads_per_core = sysctl_number("hw.logicalcpu") / max_int(1, sysctl_number("hw.physicalcpu"));
    return (CacheSizes){level1, sysctl_number("hw.perflevel0.l2cachesize") * threads_per_core / sharers};
}

#if defined(__x86_64__)
// Before Darwin 21.3, which is macOS 12.2, the return from a signal handler could lose the mask registers.
bool saves_avx512_on_demand(void) {
    char release[64];
    size_t size = sizeof release;
    int major, minor;
    return sysctl_number("hw.optional.avx512f") && !sysctlbyname("kern.osrelease", release, &size, NULL, 0) &&
           sscanf(release, "%d.%d", &major, &minor) == 2 && (major > 21 || (major == 21 && minor >= 3));
}

bool permit_amx(void) { return false; }
#else
bool has_dotprod(void) { return true; }  // every Mac's cores have it, though macOS 11 does not say so
bool has_i8mm(void) { return sysctl_number("hw.optional.arm.FEAT_I8MM"); }
#endif

#else
#include <sys/auxv.h>
#include <sys/syscall.h>

// A file about one of the first core's caches. It is empty if there is none.
static const char *read_cache_file(int index, const char *name, char text[64]) {
    snprintf(text, 64, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
    FILE *file = fopen(text, "re");
    if (!file || !fgets(text, 64, file)) *text = 0;
    if (file) fclose(file);
    return text;
}

// Only glibc knows them, and only on x86. Otherwise they are in sysfs, in KiB.
CacheSizes read_cache_sizes(void) {
    CacheSizes sizes = {0};
#ifdef _SC_LEVEL2_CACHE_SIZE
    sizes = (CacheSizes){sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#endif
    char text[64];
    for (int index = 0; index < 4 && (sizes.level1 <= 0 || sizes.level2 <= 0); index++) {
        if (*read_cache_file(index, "type", text) == 'I') continue;
        Int level = atoi(read_cache_file(index, "level", text)), kib = atoi(read_cache_file(index, "size", text));
        if (level == 1) sizes.level1 = kib << 10;
        if (level == 2) sizes.level2 = kib << 10;
    }
    return sizes;
}

#if defined(__x86_64__)
enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA = 18 };  // from Linux 5.16 on

bool saves_avx512_on_demand(void) { return false; }
bool permit_amx(void) { return syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA) == 0; }
#else
enum { SECOND_HWCAP = 26, DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };  // older C libraries have no names for these

bool has_dotprod(void) { return getauxval(AT_HWCAP) & DOTPROD_BIT; }
bool has_i8mm(void) { return getauxval(SECOND_HWCAP) & I8MM_BIT; }
#endif
#endif

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

#if defined(__APPLE__)  // its CLOCK_MONOTONIC counts whole microseconds, and goes on while the machine sleeps
double monotonic_seconds(void) { return read_clock(CLOCK_UPTIME_RAW); }
double recent_seconds(void) { return monotonic_seconds(); }
#else
double monotonic_seconds(void) { return read_clock(CLOCK_MONOTONIC); }
double recent_seconds(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
#endif

void *map_pages(Int bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(pages, bytes, MADV_HUGEPAGE);
#endif
    return pages;
}

void unmap_pages(void *pages, Int bytes) { munmap(pages, bytes); }
void *allocate_lines(Int bytes) { return aligned_alloc(CACHE_LINE, bytes); }
void free_lines(void *lines) { free(lines); }

// Once glibc has freed a large block, it serves blocks up to that size from its heaps, and keeps their pages.
void trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

bool start_thread(void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool has_started = !pthread_create(&thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!has_started) return false;
#ifdef __linux__
    pthread_setname_np(thread, "lite-cpu");
#endif
    pthread_detach(thread);
    return true;
}

void yield_thread(void) { sched_yield(); }
void call_in_forked_child(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;

void lock_sleepers(void) { pthread_mutex_lock(&mutex); }
void unlock_sleepers(void) { pthread_mutex_unlock(&mutex); }
void wait_as_sleeper(void) { pthread_cond_wait(&condition, &mutex); }
void wake_sleepers(void) { pthread_cond_broadcast(&condition); }
void renew_sleepers(void) { pthread_mutex_init(&mutex, NULL), pthread_cond_init(&condition, NULL); }

bool open_pipe(int ends[2]) {
    if (pipe(ends)) return false;
    for (int end = 0; end < 2; end++) {
        fcntl(ends[end], F_SETFL, O_NONBLOCK);
        fcntl(ends[end], F_SETFD, FD_CLOEXEC);
    }
    return true;
}

void close_pipe(const int ends[2]) { close(ends[0]), close(ends[1]); }
Int read_pipe(int end, char *bytes, Int most) { return read(end, bytes, most); }

void write_wakeup_fd(int fd, const char *bytes, Int count) {
    if (write(fd, bytes, count) < 0) return;
}
#endif
