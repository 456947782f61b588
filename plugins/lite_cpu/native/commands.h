// The commands that Python records, as they lie in a program's table of 64-bit words.
// Python reads the layouts and the names of the constants from this very text, so each is stated only once.
#pragma once

#include "base.h"

#ifndef RECORD
#define RECORD(name, ...) \
    typedef struct {      \
        __VA_ARGS__       \
    } name;
#define CONSTANTS(...) enum { __VA_ARGS__ };

// Region 0 starts at address 0, and holds the constants. The others are the memories of a call.
typedef struct {
    Int region, offset;
} Address;

// Records elsewhere in the table, `offset` words after the list itself.
typedef struct {
    Int offset, count;
} List;
#define ITEMS(Type, list) ((const Type *)((const Int *)&(list) + (list).offset))
#endif

#include "records.h"
