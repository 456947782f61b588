// The commands that Python records, as they lie in a command buffer of 64-bit words. Python reads the layouts and the
// names of the constants from records.h too, so each is stated only once.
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

// An array of records that starts `offset` words after this field, in the same command buffer.
typedef struct {
    Int offset, count;
} List;
#define ITEMS(Type, list) ((const Type *)((const Int *)&(list) + (list).offset))
#endif

#include "records.h"
