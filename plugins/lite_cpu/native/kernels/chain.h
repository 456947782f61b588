// Elementwise chains. Each instruction runs over a block of elements that stays in the first-level cache.

enum {
    CHAIN_BLOCK = 512,                                            // the least
    REGISTER_BYTES = CHAIN_BLOCK * sizeof(Int) + 5 * CACHE_LINE,  // skewed, so that registers do not alias
    MAX_OPERAND_AXES = 40,
};

#define MAP(op, expression)                                                                       \
    case op:                                                                                      \
        for (Int i = 0; i < count; i += LANES) {                                                  \
            __attribute__((unused)) Vec a = load((const float *)first.data + (i & first.mask)),   \
                                        b = load((const float *)second.data + (i & second.mask)), \
                                        c = load((const float *)third.data + (i & third.mask));   \
            store(target + i, expression);                                                        \
        }                                                                                         \
        return true

// Returns false for an op that has no vector form. Whole vectors are read and written.
static bool map_floats(Int op, float *target, Register first, Register second, Register third, Int count) {
    switch (op) {
        MAP(OP_WHERE, choose(a != 0, b, c));
        MAP(OP_CLIP, at_most(at_least(a, b), c));
        MAP(OP_MULTIPLY_ADD, rounded_product(a, b) + c);
        MAP(OP_ADD, a + b);
        MAP(OP_SUB, a - b);
        MAP(OP_MUL, a * b);
        MAP(OP_DIV, a / b);
        MAP(OP_MAX, maximum(a, b));
        MAP(OP_MIN, minimum(a, b));
        MAP(OP_PRELU, choose(a < 0, a * b, a));
        MAP(OP_EQUAL, one_where(a == b));
        MAP(OP_NOT_EQUAL, one_where(a != b));
        MAP(OP_LESS_THAN, one_where(a < b));
        MAP(OP_LESS_EQUAL, one_where(a <= b));
        MAP(OP_GREATER_THAN, one_where(a > b));
        MAP(OP_GREATER_EQUAL, one_where(a >= b));
        MAP(OP_LOGICAL_AND, a * b);
        MAP(OP_LOGICAL_OR, at_least(a, b));
        MAP(OP_LOGICAL_XOR, absolute(a - b));
        MAP(OP_LOGICAL_NOT, 1 - a);
        MAP(OP_RELU, at_least(a, splat(0)));
        MAP(OP_ABS, absolute(a));
        MAP(OP_NEGATIVE, -a);
        MAP(OP_SIGN, sign_of(a));
        MAP(OP_FLOOR, round_down(a));
        MAP(OP_CEIL, -round_down(-a));
        MAP(OP_ROUND, round_even(a));
        MAP(OP_SQRT, square_root(a));
        MAP(OP_RSQRT, 1 / square_root(a));
        MAP(OP_EXP, vector_exp(a));
        MAP(OP_EXPM1, vector_expm1(a));
        MAP(OP_POW, vector_pow(a, b));
        MAP(OP_ATAN, vector_atan(a));
        MAP(OP_LOG, vector_log(a));
        MAP(OP_LOG1P, vector_log1p(a));
        MAP(OP_ERF, vector_erf(a));
        MAP(OP_SIGMOID, sigmoid(a));
        MAP(OP_SILU, silu(a));
        MAP(OP_SOFTPLUS, softplus(a));
        MAP(OP_MISH, mish(a));
        MAP(OP_HARD_SWISH, hard_swish(a));
        MAP(OP_GELU, gelu(a));
        MAP(OP_GELU_TANH, gelu_tanh(a));
        MAP(OP_SIN, sinusoid(a, false));
        MAP(OP_COS, sinusoid(a, true));
        MAP(OP_TANH, vector_tanh(a));
        default: return false;
    }
}

ALWAYS_INLINE Vec nearest_half(Vec x) {
    uint16_t halves[LANES];
    store_halves(halves, x);
    return load_halves(halves);
}

// Returns false for a cast that has no vector form.
static bool cast_floats(const Instruction *cast, float *target, Register first, Int count) {
    const Register second = first, third = first;
    switch (is_held_as_float(cast->immediate) ? cast->type : -1) {
        MAP(TYPE_FLOAT32, a);
        MAP(TYPE_FLOAT16, nearest_half(a));
        default: return false;
    }
}

ALWAYS_INLINE bool is_byte_as_float(Int type) { return type == TYPE_INT8_AS_FLOAT || type == TYPE_UINT8_AS_FLOAT; }

static void store_run(void *target, Register source, Int type, Int count) {
    const float *floats = source.data;
    if (floats == target && source.mask) return;
    if (!is_held_as_float(type)) {
        memcpy(target, source.data, count * element_bytes(type));  // the result of an op is never broadcast
    } else if (type == TYPE_FLOAT32 && source.mask) {
        copy_floats(target, floats, count);
    } else if (type == TYPE_FLOAT16 && source.mask && count % LANES == 0) {
        for (Int i = 0; i < count; i += LANES) store_halves((uint16_t *)target + i, load(floats + i));
    } else if (is_byte_as_float(type) && source.mask && count % LANES == 0) {
        for (Int i = 0; i < count; i += LANES)
            store_low_bytes((uint8_t *)target + i, (Vec) __builtin_convertvector(load(floats + i), Bits));
    } else {
        store_elements(target, source, type, count);
    }
}

// A chain's registers are read and written in whole multiples of this many elements.
ALWAYS_INLINE Int granule_of(const Chain *chain) { return chain->is_all_floats ? LANES : TYPED_GRANULE; }

// From memory into the form that registers hold. The stride is 0 or 1, unless the elements are floats.
ALWAYS_INLINE void fetch_run(void *buffer, const void *source, Int type, Int stride, Int count) {
    if (type == TYPE_FLOAT32 && stride == 1) {
        copy_floats(buffer, source, count);
    } else if (type == TYPE_FLOAT32 && stride == 0) {
        fill_floats(buffer, *(const float *)source, count);
    } else if (is_held_as_float(type)) {
        load_elements(buffer, source, type, stride, count);
    } else if (stride) {
        memcpy(buffer, source, count * element_bytes(type));
    } else {
        fill_elements(buffer, source, element_bytes(type), count);
    }
}

ALWAYS_INLINE bool is_held_as_stored(Int type) { return type == TYPE_FLOAT32 || !is_held_as_float(type); }

// Point at the block in place if it is whole granules that need no conversion, and otherwise fetch it into `buffer`.
static Register load_run(void *buffer, const void *source, Int type, Int stride, Int count, Int granule) {
    if (stride == 0) {
        fetch_run(buffer, source, type, 0, granule);
        return (Register){buffer, 0};
    }
    if (type == TYPE_FLOAT16 && stride == 1 && count % LANES == 0) {
        for (Int i = 0; i < count; i += LANES) store((float *)buffer + i, load_halves((const uint16_t *)source + i));
    } else if (is_byte_as_float(type) && stride == 1 && count % LANES == 0) {
        const int32_t sign = type == TYPE_INT8_AS_FLOAT ? 0x80 : 0;
        for (Int i = 0; i < count; i += LANES) {
            Bits whole = (load_bytes((const uint8_t *)source + i) ^ sign) - sign;
            store((float *)buffer + i, __builtin_convertvector(whole, Vec));
        }
    } else if (is_held_as_stored(type) && stride == 1 && !(count & (granule - 1))) {
        return (Register){source, -1};
    } else {
        fetch_run(buffer, source, type, stride, count);
    }
    return (Register){buffer, -1};
}

static Register load_operand(void *buffer, const char *data, const Operand *operand, Int type, Int first, Int count,
                             Int granule) {
    const OperandAxis *axes = ITEMS(OperandAxis, operand->axes);
    const Int last = operand->axes.count - 1, bytes = element_bytes(type), stride = axes[last].stride;
    Int index[MAX_OPERAND_AXES], offset = 0;
    for (Int axis = last; axis > 0; first /= axes[axis--].size) {
        index[axis] = first % axes[axis].size;
        offset += index[axis] * axes[axis].stride;
    }
    index[0] = first;
    offset += first * axes[0].stride;
    if (index[last] + count <= axes[last].size)
        return load_run(buffer, data + offset * bytes, type, stride, count, granule);

    if (last == 1 && !stride && is_held_as_stored(type) && axes[1].size * bytes <= MOST_REPEATED_BYTES) {
        repeat_elements(buffer, data + offset * bytes, bytes, axes[0].stride, axes[1].size, index[1], count);
        return (Register){buffer, -1};
    }

    // A per-channel operand repeats, so with few channels most of the block can be copied from its start.
    Int period = last == 1 && !axes[0].stride && type == TYPE_FLOAT32 ? axes[1].size : count;
    for (Int done = 0; done < count;) {
        if (done >= period) {
            Int back = done / period * period, run = min_int(back, count - done);
            copy_floats((float *)buffer + done, (float *)buffer + done - back, run);
            done += run;
            continue;
        }
        Int run = min_int(count - done, axes[last].size - index[last]);
        fetch_run((char *)buffer + done * held_bytes(type), data + offset * bytes, type, stride, run);
        done += run;
        offset -= index[last] * stride;
        index[last] = 0;
        for (Int axis = last - 1; axis >= 0; axis--) {
            offset += axes[axis].stride;
            if (++index[axis] < axes[axis].size) break;
            offset -= axes[axis].size * axes[axis].stride;
            index[axis] = 0;
        }
    }
    return (Register){buffer, -1};
}

ALWAYS_INLINE void *store_address(const Call *call, const Chain *chain, const Instruction *store, Int first,
                                  float *own) {
    if (store->immediate < 0) return own;
    const Operand *operand = &ITEMS(Operand, chain->operands)[store->immediate];
    return (char *)pointer_at(call, operand->data) + first * element_bytes(store->type);
}

static void run_block(const Call *call, const Chain *chain, Int first, Int count, float *own, Register *registers,
                      char *buffers) {
    const Instruction *step = ITEMS(Instruction, chain->instructions), *end = step + chain->instructions.count;
    const Int granule = granule_of(chain);
    for (; step < end; step++) {
        if (step->op == OP_STORE) {
            store_run(store_address(call, chain, step, first, own), registers[step->a], step->type, count);
            continue;
        }
        void *target = buffers + step->target * REGISTER_BYTES;
        const Instruction *next = step + 1;  // a chain ends with a store
        if (next->op == OP_STORE && next->a == step->target && is_held_as_stored(next->type) &&
            !(count & (granule - 1)))
            target = store_address(call, chain, next, first, own);
        if (step->op == OP_CONSTANT) {
            if (chain->is_all_floats) {
                store(target, (Vec)((Bits){0} + (int32_t)step->immediate));
            } else {
                fill_elements(target, &step->immediate, held_bytes(step->type), granule);
            }
            registers[step->target] = (Register){target, 0};
        } else if (step->op == OP_LOAD && step->immediate < 0) {
            registers[step->target] = load_run(target, own, TYPE_FLOAT32, 1, count, granule);
        } else if (step->op == OP_LOAD) {
            const Operand *operand = &ITEMS(Operand, chain->operands)[step->immediate];
            registers[step->target] =
                load_operand(target, pointer_at(call, operand->data), operand, step->type, first, count, granule);
        } else {
            Register a = registers[step->a], b = registers[step->b], c = registers[step->c];
            bool is_done = step->op == OP_CAST ? cast_floats(step, target, a, count)
                                               : is_held_as_float(step->type) && !compares_to_bytes(step) &&
                                                     map_floats(step->op, target, a, b, c, count);
            if (!is_done && !typed_loops(call)->run_instruction(step, registers, target, count))
                run_scalar_instruction(step, registers, target, count);
            registers[step->target] = (Register){target, -1};
        }
    }
}

// Compute `count` elements from `first` on. For a layer's chain, `own` points at that part of the layer's output.
static void run_chain(const Call *call, const Chain *chain, Int first, Int count, float *own, Workspace *workspace) {
    Int mark = workspace_mark(workspace);
    char *buffers = take(call, workspace, chain->registers * (REGISTER_BYTES + sizeof(Register)));
    if (!buffers) return;
    Register *registers = (Register *)(buffers + chain->registers * REGISTER_BYTES);
    for (Int done = 0, run; done < count; done += run) {
        run = min_int(chain->block, count - done);
        if (chain->row) run = min_int(run, chain->row - (first + done) % chain->row);
        if (run > CHAIN_BLOCK) run -= run % TYPED_GRANULE;  // a ragged block goes through the registers' buffers
        run_block(call, chain, first + done, run, own ? own + done : NULL, registers, buffers);
    }
    workspace_release(workspace, mark);
}

// Run the ops of the epilogue that `finish_tile` cannot do, over some pixels of a band while they are still in cache.
static void finish_pixels(const Band *band, Range pixels, Range channels, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Chain *chain = &stage->layer->chain;
    if (!chain->instructions.count) return;
    Int stride = stage->out_channels, first = band_first_pixel(band) * stride;
    bool whole = range_size(channels) == stride;
    Int run = whole ? range_size(pixels) * stride : range_size(channels);
    uint64_t products_state = get_float_state();
    set_float_state(KEEP_DENORMALS);
    for (Int pixel = pixels.begin; pixel < (whole ? pixels.begin + 1 : pixels.end); pixel++) {
        Int element = pixel * stride + channels.begin;
        run_chain(stage->call, chain, first + element, run, band->out + element, workspace);
    }
    set_float_state(products_state);
}

static void elementwise_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Elementwise *command = job->command;
    Range elements = share_of(command->count, CHAIN_BLOCK, part, job->parts);
    run_chain(job->call, &command->chain, elements.begin, range_size(elements), NULL, workspace);
}

static void run_elementwise(const Call *call, const void *command) {
    const Elementwise *elementwise = command;
    double cycles = 3.0 * elementwise->count * elementwise->chain.instructions.count / LANES;
    Job job = {call, command, count_parts(call, ceil_div(elementwise->count, CHAIN_BLOCK), cycles)};
    run_tasks(call, elementwise_task, &job, job.parts);
}
