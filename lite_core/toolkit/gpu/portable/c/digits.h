// What the launches of one pass of a radix sort share. The pass goes by the byte of the keys that starts at `shift`.
#include "entries.h"

#define RADIX 256
#define DIGIT(entry) ((int)((entry).key >> a.shift) & (RADIX - 1))
// The first pass reads the elements themselves, and the others what the pass before them wrote.
#define READ_ENTRY(line, i) \
    (a.is_first ? entry_of(a, x[element_at(a, line, a.n, i)], i) : ((BUFFER(const Entry))runs)[(line) * a.n + (i)])
