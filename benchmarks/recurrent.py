"""Time an LSTM and a LoD GRU tagger on `cpu`, in turns with Paddle Inference and Paddle-Lite.

    python -m benchmarks.recurrent [--threads 1] [--paddle-lite PYTHON]

Paddle 2.6.2 exports both models and 3.3.1 the LSTM too; they are installed on first use. Paddle-Lite 2.12 needs
Python 3.7, so it takes part only if you name an interpreter that has it. Each peer runs this file in a process of its
own, so it keeps to Python 3.7.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PADDLE_2 = ("paddlepaddle==2.6.2", "numpy<2", "setuptools")
PADDLE_3 = ("paddlepaddle==3.3.1", "setuptools")
VOCABULARY, TAGS = 20000, 57
CALLS_PER_TURN = 3


def inputs(model):
    """An array and its LoD: 6 lines of 80 steps, or 16 sentences of 5 to 59 words."""
    rng = np.random.RandomState(0)
    if model == "lstm":
        return rng.normal(size=(6, 80, 256)).astype("float32"), []
    offsets = np.cumsum([0, *rng.randint(5, 60, 16)]).tolist()
    return rng.randint(0, VOCABULARY, (offsets[-1], 1)).astype("int64"), [offsets]


def export_lstm(prefix):
    """Two bidirectional layers of 256 units, as in a CRNN text recogniser."""
    import paddle

    class Network(paddle.nn.LSTM):
        def forward(self, x):
            state = paddle.zeros([4, 6, 256])  # Paddle-Lite cannot read how Paddle 2.6 sizes the default
            return paddle.nn.LSTM.forward(self, x, (state, state))[0]

    network = Network(256, 256, num_layers=2, direction="bidirect")
    network.eval()
    paddle.jit.save(network, prefix, [paddle.static.InputSpec([6, None, 256], "float32", "x")])


def export_tagger(prefix):
    """The design and sizes of Baidu's LAC: embeddings, two bidirectional GRU layers of 128 units, and a CRF."""
    import paddle
    from paddle import static

    def weight(*shape):
        return static.create_parameter(shape, "float32", default_initializer=paddle.nn.initializer.Uniform(-0.2, 0.2))

    def operator(kind, slots, outputs="Out", dtype="float32", **attributes):
        block = static.default_main_program().global_block()
        results = {slot: block.create_var(dtype=dtype) for slot in outputs.split()}
        block.append_op(type=kind, inputs=slots, outputs=results, attrs=attributes)
        return results[outputs.split()[0]]

    def linear(x, width):
        product = operator("mul", {"X": x, "Y": weight(x.shape[1], width)})
        return operator("elementwise_add", {"X": product, "Y": weight(width)}, axis=1)

    def gru(x, is_reverse):
        slots = {"Input": linear(x, 384), "Weight": weight(128, 384), "Bias": weight(1, 384)}
        return operator("gru", slots, "Hidden BatchGate BatchResetHiddenPrev BatchHidden", is_reverse=is_reverse)

    paddle.enable_static()
    words = static.data("x", [-1, 1], "int64", lod_level=1)
    x = operator("lookup_table", {"Ids": words, "W": weight(VOCABULARY, 128)})
    for _ in range(2):
        x = paddle.concat([gru(x, False), gru(x, True)], 1)
    slots = {"Emission": linear(x, TAGS), "Transition": weight(TAGS + 2, TAGS)}
    tags = operator("crf_decoding", slots, "ViterbiPath", "int64")
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    static.save_inference_model(prefix, [words], [tags], executor, clip_extra=False)


def paddle_inference(prefix, x, lod, threads, onednn):
    from paddle import inference

    program = prefix + (".json" if Path(prefix + ".json").exists() else ".pdmodel")
    config = inference.Config(program, prefix + ".pdiparams")
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if onednn:
        config.enable_mkldnn()
    elif hasattr(config, "disable_mkldnn"):
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    source = predictor.get_input_handle("x")

    def run():
        source.copy_from_cpu(x)
        source.set_lod(lod)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return run


def paddle_lite(prefix, x, lod, threads):
    from paddlelite import lite

    config = lite.CxxConfig()
    config.set_model_file(prefix + ".pdmodel")
    config.set_param_file(prefix + ".pdiparams")
    config.set_threads(threads)
    targets, precisions = (
        (lite.TargetType.X86, lite.TargetType.Host),
        (lite.PrecisionType.FP32, lite.PrecisionType.INT64),
    )
    config.set_valid_places([lite.Place(target, precision) for target in targets for precision in precisions])
    predictor = lite.create_paddle_predictor(config)

    def run():
        predictor.get_input(0).from_numpy(x)
        predictor.get_input(0).set_lod(lod)
        predictor.run()
        return np.array(predictor.get_output(0).numpy())

    return run


def best_time(run):
    times = []
    for _ in range(CALLS_PER_TURN):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def serve(engine, model, prefix, threads):
    """Save the first result, then take a turn for each line that arrives."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the peers print as they load
    arguments = (prefix, *inputs(model), int(threads))
    run = paddle_lite(*arguments) if engine == "lite" else paddle_inference(*arguments, onednn=engine == "onednn")
    np.save(prefix + ".npy", run())
    for _ in sys.stdin:
        print(best_time(run), file=answers)


def compare(python, engine, model, prefix, threads, turns):
    import lite_core as lite

    predictor = lite.load(Path(prefix).parent, target="cpu", threads=threads)
    array, lod = inputs(model)
    x = lite.Tensor.from_numpy(array, lod=lod)
    command = [python, __file__, "serve", engine, model, prefix, str(threads)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    pairs = []
    with subprocess.Popen(
        command, text=True, bufsize=1, env={**os.environ, "OMP_NUM_THREADS": str(threads)}, **pipes
    ) as peer:
        for _ in range(turns):
            peer.stdin.write("\n")
            answer = peer.stdout.readline()
            if not answer:
                return "does not run it"
            time.sleep(0.25 * (threads > 1))  # until the peer's threads stop spinning
            pairs.append((float(answer), best_time(lambda: predictor.run(x))))
    np.testing.assert_allclose(predictor.run(x)[0], np.load(prefix + ".npy"), atol=1e-4)
    theirs, ours = (1000 * statistics.median(times) for times in zip(*pairs))
    return f"{theirs:7.2f} ms, Lite {ours:6.2f} ms, {statistics.median(a / b for a, b in pairs):.2f}x"


def main():
    from tests.assets import python_with

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--paddle-lite", metavar="PYTHON", help="an interpreter with paddlelite 2.12")
    options = parser.parse_args()
    for model, packages in (("lstm", PADDLE_2), ("lstm", PADDLE_3), ("tagger", PADDLE_2)):
        python, name = python_with(*packages), packages[0].replace("paddlepaddle==", "Paddle ")
        peers = [(name, python, "plain"), (f"{name}, oneDNN", python, "onednn")]
        if options.paddle_lite and packages is PADDLE_2:
            peers.append(("Paddle-Lite 2.12", options.paddle_lite, "lite"))
        with tempfile.TemporaryDirectory() as folder:
            prefix = f"{folder}/model"
            subprocess.run([python, __file__, f"export_{model}", prefix], check=True, capture_output=True)
            for label, *peer in peers:
                print(f"{model:7}{label:22}", compare(*peer, model, prefix, options.threads, options.turns), flush=True)


if __name__ == "__main__":
    roles = {"serve": serve, "export_lstm": export_lstm, "export_tagger": export_tagger}
    if sys.argv[1:] and sys.argv[1] in roles:
        roles[sys.argv[1]](*sys.argv[2:])
    else:
        main()
