// Reads memory as fast as a core can, which takes several streams at once.
#include <stdint.h>

enum { STREAMS = 8, LINE_WORDS = 8 };

uint64_t read_lines(const uint64_t *words, int64_t count) {
    const int64_t spacing = (count / STREAMS / LINE_WORDS - 5) * LINE_WORDS;  // not a multiple of a cache's stride
    uint64_t sum = 0;
    for (int64_t i = 0; i < spacing; i += LINE_WORDS)
        for (int stream = 0; stream < STREAMS; stream++) sum += words[stream * spacing + i];
    return sum;
}
