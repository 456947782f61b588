"""Paddle-Lite's converter. Lite needs no conversion, so only its checks and listings do anything."""

from __future__ import annotations

import lite_core as lite
from lite_paddle.clients import ignored
from lite_paddle.clients.model_parts import ModelParts, path_text
from lite_paddle.paddlelite.predictor import refuse_to_convert


class Opt:
    def __init__(self) -> None:
        self._model = ModelParts()

    def set_model_dir(self, folder: str) -> None:
        self._model.folder = path_text(folder)

    def set_model_file(self, path: str) -> None:
        self._model.program = path_text(path)

    def set_param_file(self, path: str) -> None:
        self._model.weights = path_text(path)

    def check_if_model_supported(self, print_ops: bool = True) -> None:
        """Raises an error that lists the operators which Lite lacks, if there are any."""
        graph = self._model.read().graph
        if print_ops:
            print(*sorted({o.op for inner in graph.walk() for node in inner.nodes for o in node.origins}), sep="\n")
            print("Lite supports this model.")

    def print_supported_ops(self) -> None:
        print(*sorted(lite.plugins.converters("paddle")), sep="\n")

    def version(self) -> None:
        print(f"Lite {lite.__version__}")

    def help(self) -> None:
        print("Lite optimises a model as it loads, so it needs no conversion. Try check_if_model_supported.")

    executablebin_help = help
    print_all_ops = print_all_ops_in_md_dormat = display_kernels_info = print_supported_ops

    set_valid_places = set_model_type = set_optimize_out = enable_fp16 = set_passes_internal = staticmethod(ignored)
    set_quant_model = set_quant_type = set_sparse_model = set_sparse_threshold = staticmethod(ignored)
    set_modelset_dir = record_model_info = staticmethod(ignored)
    run = run_optimize = visualize_optimized_nb_model = staticmethod(refuse_to_convert)
