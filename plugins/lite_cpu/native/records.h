// Included by commands.h to define the records, and by module.c to quote them. Strides count elements.
// clang-format off

// A chain may load and store bytes "as float", which spares it a cast through 64-bit integers.
CONSTANTS(TYPE_FLOAT32, TYPE_FLOAT16, TYPE_INT8_AS_FLOAT, TYPE_UINT8_AS_FLOAT, TYPE_BOOL, TYPE_FLOAT64,
          TYPE_INT8, TYPE_INT16, TYPE_INT32, TYPE_INT64, TYPE_UINT8, TYPE_UINT16, TYPE_UINT32, TYPE_UINT64)

// Elementwise chains

CONSTANTS(OP_LOAD, OP_STORE, OP_CONSTANT, OP_CAST, OP_WHERE, OP_CLIP, OP_MULTIPLY_ADD,
          OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_FLOORDIV, OP_MOD, OP_FMOD, OP_POW, OP_MAX, OP_MIN, OP_ATAN2, OP_PRELU,
          OP_EQUAL, OP_NOT_EQUAL, OP_LESS_THAN, OP_LESS_EQUAL, OP_GREATER_THAN, OP_GREATER_EQUAL,
          OP_LOGICAL_AND, OP_LOGICAL_OR, OP_LOGICAL_XOR, OP_LOGICAL_NOT,
          OP_BITWISE_AND, OP_BITWISE_OR, OP_BITWISE_XOR, OP_BITWISE_NOT, OP_BITWISE_LEFT_SHIFT, OP_BITWISE_RIGHT_SHIFT,
          OP_RELU, OP_ABS, OP_NEGATIVE, OP_SIGN, OP_FLOOR, OP_CEIL, OP_ROUND, OP_SQRT, OP_RSQRT,
          OP_EXP, OP_EXPM1, OP_LOG, OP_LOG1P, OP_ERF, OP_SIGMOID, OP_SILU, OP_SOFTPLUS, OP_MISH, OP_HARD_SWISH,
          OP_GELU, OP_GELU_TANH, OP_SIN, OP_COS, OP_TAN, OP_SINH, OP_COSH, OP_TANH,
          OP_ASIN, OP_ACOS, OP_ATAN, OP_ASINH, OP_ACOSH, OP_ATANH, OP_CALL)

// target = op(a, b, c) on registers of `type`. A load reads operand `immediate`, and a store writes register `a` to
// it; operand -1 is the output of the layer that owns the chain. A cast converts from the type `immediate`.
// A comparison of floats gives the floats 0 and 1, or bytes if `immediate` is 1.
// A constant's `immediate` is its bits, as a register holds them. A call's is the address of a `LiteElementwise`.
RECORD(Instruction, Int op, type, target, a, b, c, immediate;)
RECORD(OperandAxis, Int size, stride;)
RECORD(Operand, Address data; List axes;)
// Each instruction runs on `block` elements at a time, which take at most 4 KiB unless they all stay in place. No block
// crosses a multiple of `row`, unless that is 0.
RECORD(Chain, List instructions, operands; Int registers, block, row, is_all_floats;)
RECORD(Elementwise, Chain chain; Int count;)

// Layers: ops on images [batch, rows, columns, channels] that can compute any band of rows by itself

CONSTANTS(LAYER_CONVOLUTION, LAYER_DEPTHWISE, LAYER_MAX_POOL, LAYER_AVERAGE_POOL, LAYER_UPSAMPLE_CONCAT,
          LAYER_ELEMENTWISE)
CONSTANTS(ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_CLAMP, ACTIVATION_HARD_SWISH,
          ACTIVATION_GELU, ACTIVATION_SILU)  // the last two only in layers that multiply bfloat16

// An average counts the positions from -counted_before to size + counted_after. For adaptive pooling, `kernel` is 0.
RECORD(Window, Int size, out_size, kernel, stride, dilation, pad_before, counted_before, counted_after;)

// One input of a fused upsample-and-concat: an image, multiplied by the optional channel_scale[batch, channels] and
// then upsampled by repeating its pixels.
RECORD(ConcatInput, Address data, channel_scale; Int channels, row_factor, column_factor;)

// One float32 and one uint8. A byte q stands for (q - zero_point) * scale.
RECORD(Quantisation, Address scale, zero_point;)

// A step that gives bytes. With a `table` of 256, it looks up the bytes before it. Any other takes the layer's real
// values if it is the first, or else dequantises those bytes by `input`. It adds the dequantised residual, applies the
// activation and quantises, as the op `quantise` does, to bytes from `least` to `greatest`.
RECORD(Requantisation, Address table; Quantisation input; Address residual; Quantisation of_residual;
       Int activation; double low, high; Quantisation output; Int least, greatest, multiplies, ties_away;)

// What a layer on integers needs besides. Its real values are its int32 sums times the scale of `input` and the
// channel's own, plus the bias.
RECORD(IntegerLayer,
       Quantisation input;
       Address channel_scales; Int image_stride;  // of the scales, if each image has its own
       Address weight_sums;  // an int32 for each output channel: the sum of its weights, less their zero points
       Int gemm; Address summaries;  // see byte_gemm.h
       // If the GEMM's weights have zero points: an int32 for each channel, and a column of ones, which sums a row.
       Address weight_zero_points, ones;
       Int rows_per_word, rows_at_once;  // see quantised/depthwise.h
       Address extremes;  // optional, of a float32 output: see kernels/extremes.h
       List requantisations;)  // without any, the output is float32

RECORD(Layer,
       Int kind; Window rows, columns; Int channels, out_channels, groups;
       // If its kernel is not 0, the input is [batch, slices, rows, columns, channels], and each slice of the output is
       // an image of the batch. A convolution reads the slices under it as further `channels`: for each of the model's
       // groups, `slice_channels` of one slice after the other.
       Window slices; Int slice_channels;
       Int type, out_type; IntegerLayer integers;  // on integers if a type is TYPE_UINT8; TYPE_UINT16 is bfloat16
       Int planes;  // if not 0, the input is [batch, planes, rows, columns], and any further channels are zero
       Address weight, transformed_weight; Int is_paired, has_half_panels, allows_winograd;
       Int bfloat16_parts, padded_channels;  // see bfloat16.h; the channels are those of a group in the packed weights
       List concat_inputs;
       Address spans;  // if the weights are padded with zeros: a ChannelSpan for each output and tap
       Address bias, residual, rounded_residual; Int activation; double low, high;
       Address scale, shift;
       Chain chain;)  // applied last

// A depth-first fusion: each layer reads the output of the one before it. There may be only one.
RECORD(Layers, Address x, out; Int batch; List layers;)

RECORD(Pack, Address x, out; Int count, depth, columns, depth_stride, column_stride;)
RECORD(WinogradWeights, Address packed, out; Int channels, out_channels;)

// Everything else

RECORD(ResizeAxis, Int size, out_size, step, start, denominator;)
RECORD(Resize, Address x, out; Int batch, channels; ResizeAxis rows, columns; Int taps, rounds_ratio;
       Int rounds_position, row_shift, column_shift; double cubic_coefficient;)

// [batch, rows, columns, channels], or [batch, channels, rows, columns] if they are planar.
RECORD(SampledImages, Address data; Int batch, rows, columns, channels, is_planar;)
// grid[batch, points, 2] holds x and y, from -1 to 1.
RECORD(GridSample, SampledImages x; Address grid, out; Int writes_planes, points, aligns_corners, clamps;)
// `fault` is the code that `commands.fault` gave for a box that cannot be pooled. A maximum needs channels last.
RECORD(RoiAlign, SampledImages x; Address boxes, images, out; Int writes_planes, count, index_bytes, height, width;
       Int samples, is_aligned, takes_max, fault; double scale;)
// What a deformable convolution multiplies. All four tensors are channels-last, and the mask is optional.
RECORD(DeformedPatches, Address x, offsets, mask, out; Int batch, channels, groups, offset_groups;
       Window rows, columns;)

// Of boxes[images, classes or 1, count, 4] and scores[images, classes, count], as in lite_core.ops.
RECORD(Candidates, Address boxes, scores; Int images, classes, count, shares_boxes, most; double least_score, offset;)
RECORD(GreedyNms, Candidates candidates; Address threshold, positions, counts; Int bound, lines_collide; double decay;)
RECORD(MatrixNms, Candidates candidates; Address out; Int is_gaussian; double sigma;)
RECORD(Nonzero, Address x, positions, counts; Int rows, count, bound;)

// An axis along which two tensors are traversed together.
RECORD(Axis, Int size, first_stride, second_stride;)

RECORD(Matmul, Address x, y, out; List batch; Int rows, depth, columns, transposes_x, transposes_y, bfloat16_parts;)

// `count` rows of `length` quantised values, in the strips that packed/product.h describes. Unless each block has its
// own among `zero_points`, which are floats or of the values' type, all have `zero_point`. The codebook is optional.
RECORD(PackedRows, Address values, scales, zero_points, codebook; Int count, length, bits, block_size, blocks;
       Int is_signed, has_float_zero_points; double zero_point;)
RECORD(PackedProduct, Address x, out; Int rows, quantises_input; PackedRows weights; Chain chain;)
RECORD(PackedGather, Address index, out; Int count, index_bytes, wraps; PackedRows table;)

RECORD(Heads, Address data; Int batch_stride, head_stride, row_stride;)
// `mask` is added to the scores. Where the booleans of `keep` are false, it takes their place.
RECORD(Attention, Heads query, key, value, mask, keep, out; Int mask_key_stride, keep_key_stride;
       Int batch, heads, queries, keys, depth, value_depth, nan_to_zero, bfloat16_parts; double scale; Address extremes;)
// From each row of x[batch, heads, rows, depth] times y[batch, heads, depth, columns], the index picks `count` columns.
RECORD(GatheredProduct, Heads x, y, index; Address out; Int y_column_stride, index_bytes;
       Int batch, heads, rows, depth, columns, count;)
RECORD(FakeQuantisation, double divisor, low, high, scale;)  // as in lite_core.ops; a divisor of 0 stands for none
// Its query, key and value are dense unsigned bytes, and its output is dense.
RECORD(QuantisedAttention, Attention attention; Quantisation query, key, value; Int gemm;
       FakeQuantisation of_products, of_scores, of_weights;)

// Notes the extremes of `count` floats, and then turns them into a scale and a zero point.
RECORD(QuantisationRange, Address x, extremes; Int count; Quantisation out;)

// These work along the middle axis of [outer, count, inner].
CONSTANTS(REDUCE_SUM, REDUCE_MEAN, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN, REDUCE_ARG_MAX, REDUCE_ARG_MIN, REDUCE_CUMSUM)
RECORD(Reduce, Address x, out; Int op, type, outer, count, inner;)
RECORD(TopK, Address x, values, positions; Int type, outer, count, inner, k, largest;)
RECORD(Softmax, Address x, out; Int outer, count, inner, gives_logarithm;)
RECORD(Normalise, Address x, scale, bias, out, extremes; Int outer, count, keeps_mean; double epsilon;)
// Of x[batch, pixels, channels]. Both results are [batch, channels].
RECORD(GroupMoments, Address x, mean, factor; Int batch, pixels, channels, groups; double epsilon;)

CONSTANTS(CELL_GRU, CELL_GRU_RESET_FIRST, CELL_LSTM, CELL_TANH, CELL_RELU)
RECORD(Direction, Int is_reversed;)
// The weight is a packed matrix for each direction and gate.
RECORD(Recurrent, Address x, weight, bias, state, starts, lengths, peepholes, out, out_state;
       Int cell, gates, hidden, batch, rows, row_stride; List directions;)
// Each output channel has a float in `scales`, and an int32 in `zero_points` and in `weight_sums`.
RECORD(QuantisedLstm, Address x, weight, scales, zero_points, weight_sums, state, lengths, peepholes, out, out_state;
       Int hidden, batch, steps, couples_gates, keeps_ended; double clip; List directions;
       Int gemm; Address summaries;)  // see byte_gemm.h

// The axes' first strides are those of x, and the second those of out.
RECORD(Copy, Address x, out; Int element_bytes; List axes;)

// An axis of `size`, from which the index takes `count` slices. Without an index, both are 1.
RECORD(IndexedAxis, Address index; Int size, count, index_bytes, wraps;)
// From x[outer, rows, columns], whose elements are runs of bytes.
RECORD(GatherSlices, Address x, out; Int outer, run_bytes; IndexedAxis rows, columns;)

// Runs of `run` elements in a tensor: one for each position along the axes, whose first strides are the tensor's and
// whose second are the index's. The index holds the other coordinates, and negative ones count from the end.
RECORD(Places, Address index; Int index_bytes, type, run; List axes, coordinates;)
RECORD(Gather, Address x, out; Places places;)
// `op` is OP_STORE, OP_ADD, OP_MUL, OP_MAX or OP_MIN. Only the first takes float16.
RECORD(Scatter, Address updates, out; Int op, out_count; Places places;)

RECORD(Integer, Int value;)
RECORD(WriteIntegers, Address out; Int type; List values;)
RECORD(WriteRange, Address out; Int count;)

// `function` is the address of another plugin's `LiteKernel`. It gets [0, count) in chunks, cut at multiples of `grain`.
RECORD(Pointer, Address to;)
RECORD(Real, double value;)
RECORD(PluginCall, Int function, count, grain, scratch_bytes; List buffers, integers, reals;)

CONSTANTS(COMMAND_ELEMENTWISE, COMMAND_LAYERS, COMMAND_PACK, COMMAND_WINOGRAD_WEIGHTS, COMMAND_RESIZE, COMMAND_MATMUL,
          COMMAND_ATTENTION, COMMAND_REDUCE, COMMAND_SOFTMAX, COMMAND_NORMALISE, COMMAND_RECURRENT, COMMAND_COPY,
          COMMAND_GATHER, COMMAND_WRITE_INTEGERS, COMMAND_WRITE_RANGE, COMMAND_GRID_SAMPLE, COMMAND_QUANTISED_LSTM,
          COMMAND_GATHER_SLICES, COMMAND_SCATTER, COMMAND_NONZERO, COMMAND_TOP_K, COMMAND_GREEDY_NMS, COMMAND_MATRIX_NMS,
          COMMAND_ROI_ALIGN, COMMAND_DEFORMED_PATCHES, COMMAND_GATHERED_PRODUCT, COMMAND_GROUP_MOMENTS,
          COMMAND_PLUGIN_CALL, COMMAND_PACKED_PRODUCT, COMMAND_PACKED_GATHER,
          COMMAND_QUANTISED_ATTENTION, COMMAND_QUANTISATION_RANGE, COMMAND_COUNT)

// A command buffer is a sequence of these, each followed by its command and that command's lists.
RECORD(Header, Int command, words;)

CONSTANTS(FAULT_NONE, FAULT_MEMORY, FAULT_INDEX, FAULT_SEQUENCE, FAULT_CANCELLED, FAULT_FORKED, FAULT_PLUGIN)
