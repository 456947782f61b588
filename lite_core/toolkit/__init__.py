"""What several backends would otherwise each write. Backends may call it; the rest of the core does not.

| module | for |
| --- | --- |
| `engines` | the few engines behind which a backend gets kernels for most ops |
| `layers` | the base of kernels for convolutions and products, which may carry an epilogue |
| `pipeline` | the usual backend passes, in order |
| `channels_last`, `fusion`, `views`, `squeeze_excite` | those passes, and the ops that they make |
| `half`, `siblings`, `schedule` | passes for GPUs: float16 storage, fewer products, independent nodes together |
| `blend`, `planar` | passes for GPUs: gates, enlargements and concats as one op; no transpose before the first layer |
| `algebra` | passes that save arithmetic |
| `c_printer` | chains as OpenCL C or CUDA C++ |
| `protobuf` | message classes for readers |
| `disk_cache` | compiled kernels, kept between processes |
| `chain`, `strided` | elementwise programs and strided views |
"""
