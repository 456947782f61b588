"""What several backends would otherwise each write. Backends may call it; the rest of the core does not.

| module | for |
| --- | --- |
| `engines` | the few engines behind which a backend gets kernels for most ops |
| `layers` | the base of kernels for convolutions and products, which may carry an epilogue |
| `pipeline` | the usual backend passes, in order |
| `channels_last`, `fusion`, `views`, `squeeze_excite` | those passes, and the ops that they make |
| `gpu` | the passes of a GPU backend, the ops that they make, and chains as OpenCL C or CUDA C++ |
| `schedule` | which nodes could run side by side |
| `algebra` | passes that save arithmetic |
| `protobuf`, `converter_table` | for readers: message classes; converters that are imported when needed |
| `formulas`, `host_ops` | for readers: operators that several formats have |
| `disk_cache` | compiled kernels, kept between processes |
| `chain`, `strided` | elementwise programs and strided views |
"""
