"""What several plugins would otherwise each write. The rest of the core does not call it.

A module's `__all__` is public. The others are private.

| module | for | holds |
| --- | --- | --- |
| `engines`, `kernels` | backends | the primitives that a backend implements, and the kernels made from them |
| `layers` | backends | the base of kernels for convolutions and products, which may carry an epilogue |
| `deformable` | backends | deformable convolution as sampled patches and a 1x1 convolution |
| `pipeline` | backends | the usual passes, in order |
| `fusion`, `moments`, `views` | backends | the ops that those passes make |
| `chain`, `strided`, `images` | backends | fused elementwise ops, strides, and matchers for channels-last images |
| `elementwise`, `native` | kernels | an op as a formula or a snippet of C, and the arguments of native functions |
| `gpu`, `schedule` | GPUs | further passes, chains as OpenCL C or CUDA C++, and which nodes could run side by side |
| `disk_cache` | backends | compiled kernels, kept between processes |
| `protobuf`, `converter_table` | readers | message classes, and a table that imports converters when one is needed |
| `formulas`, `patches`, `einsum` | readers | operators that several formats have, as core ops |
| `host_ops`, `boxes` | readers | those that run in NumPy |
"""
