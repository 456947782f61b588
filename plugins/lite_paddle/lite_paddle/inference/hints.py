"""The part of `Config` that tunes Paddle's own engine. It changes no result, except by allowing less precision."""

from __future__ import annotations

import attrs

from lite_paddle.inference.history import Hint, Recorded, last_argument, was_called


class ConfigHints(Recorded):
    enable_memory_optim = Hint()
    disable_glog_info = Hint()
    enable_profile = Hint()
    switch_ir_debug = Hint()
    switch_use_feed_fetch_ops = Hint()
    switch_specify_input_names = Hint()
    enable_new_ir = Hint()
    enable_new_executor = Hint()
    enable_cinn = Hint()
    enable_save_optim_model = Hint()
    use_optimized_model = Hint()
    set_optim_cache_dir = Hint()
    exp_enable_mixed_precision_ops = Hint()
    exp_enable_use_cutlass = Hint()
    exp_sparse_conv_using_buffer = Hint()

    glog_info_disabled = was_called("disable_glog_info")
    new_ir_enabled = last_argument("enable_new_ir", implied=True, unset=False)
    specify_input_name = last_argument("switch_specify_input_names", implied=True, unset=False)

    def use_feed_fetch_ops_enabled(self) -> bool:
        return False  # whatever was asked for, as in Paddle

    # oneDNN, which Paddle also knows by its older name.
    enable_onednn, enable_mkldnn = Hint(), Hint()
    disable_onednn, disable_mkldnn = Hint(), Hint()
    enable_onednn_bfloat16, enable_mkldnn_bfloat16 = Hint(), Hint()
    enable_onednn_int8, enable_mkldnn_int8 = Hint(), Hint()
    disable_onednn_fc_passes, disable_mkldnn_fc_passes = Hint(), Hint()
    set_onednn_cache_capacity, set_mkldnn_cache_capacity = Hint(), Hint()
    set_onednn_op, set_mkldnn_op = Hint(), Hint()
    set_bfloat16_op = Hint()

    def onednn_enabled(self) -> bool:
        call = self._latest("enable_onednn", "enable_mkldnn", "disable_onednn", "disable_mkldnn")
        return call is None or call.path.startswith("enable")

    mkldnn_enabled = onednn_enabled
    onednn_int8_enabled = mkldnn_int8_enabled = was_called("enable_onednn_int8", "enable_mkldnn_int8")

    # The other engines that Paddle can call.
    enable_onnxruntime = Hint()
    disable_onnxruntime = Hint()
    enable_ort_optimization = Hint()
    enable_openvino_engine = Hint()

    openvino_engine_enabled = was_called("enable_openvino_engine")

    def onnxruntime_enabled(self) -> bool:
        return False  # as in a Paddle that was built without it

    collect_shape_range_info = Hint()
    enable_tuned_tensorrt_dynamic_shape = Hint()
    set_trt_dynamic_shape_info = Hint()
    enable_tensorrt_dla = Hint()
    enable_tensorrt_explicit_quantization = Hint()
    enable_tensorrt_inspector = Hint()
    enable_tensorrt_memory_optim = Hint()
    enable_tensorrt_varseqlen = Hint()
    exp_disable_tensorrt_dynamic_shape_ops = Hint()
    exp_specify_tensorrt_subgraph_precision = Hint()
    mark_trt_engine_outputs = Hint()
    set_tensorrt_optimization_level = Hint()

    shape_range_info_collected = was_called("collect_shape_range_info")
    tuned_tensorrt_dynamic_shape = was_called("enable_tuned_tensorrt_dynamic_shape")
    tensorrt_dynamic_shape_enabled = was_called("set_trt_dynamic_shape_info")
    tensorrt_dla_enabled = was_called("enable_tensorrt_dla")
    tensorrt_explicit_quantization_enabled = was_called("enable_tensorrt_explicit_quantization")
    tensorrt_inspector_enabled = was_called("enable_tensorrt_inspector")
    tensorrt_varseqlen_enabled = was_called("enable_tensorrt_varseqlen")
    tensorrt_optimization_level = last_argument("set_tensorrt_optimization_level", implied=3, unset=3)

    def shape_range_info_path(self) -> str:
        call = self._latest("collect_shape_range_info", "enable_tuned_tensorrt_dynamic_shape")
        return (call.arguments[0] if call.arguments else call.options.get("shape_range_info_path", "")) if call else ""

    def trt_allow_build_at_runtime(self) -> bool:
        call = self._latest("enable_tuned_tensorrt_dynamic_shape")
        return call is not None and all(call.arguments[1:]) and call.options.get("allow_build_at_runtime", True)

    # Other vendors' devices. Only the methods that select one are refused.
    set_xpu_config = Hint()
    set_ipu_config = Hint()
    set_ipu_custom_info = Hint()
    load_ipu_config = Hint()

    use_xpu = was_called("enable_xpu")
    xpu_device_id = last_argument("set_xpu_device_id", implied=0, unset=0)

    def xpu_config(self) -> XpuConfig:
        call = self._latest("set_xpu_config")
        return attrs.evolve(call.arguments[0]) if call else XpuConfig()


@attrs.define
class XpuConfig:
    """Settings for Kunlun's devices, which only the real Paddle reads."""

    device_id: int = 0
    l3_size: int = 0
    l3_ptr: object = None
    l3_autotune_size: int = 0
    context_gm_size: int = -1
    context: object = None
    stream: object = None
    conv_autotune_level: int = 0
    conv_autotune_file: str = ""
    conv_autotune_file_writeback: bool = False
    fc_autotune_level: int = 0
    fc_autotune_file: str = ""
    fc_autotune_file_writeback: bool = False
    gemm_compute_precision: int = 1
    transformer_softmax_optimize_level: int = 0
    transformer_encoder_adaptive_seqlen: bool = True
    quant_post_static_gelu_out_threshold: float = 10.0
    quant_post_dynamic_activation_method: int = 0
    quant_post_dynamic_weight_precision: int = 1
    quant_post_dynamic_op_types: list[str] = attrs.Factory(list)
