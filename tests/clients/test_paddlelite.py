"""Scripts written for Paddle-Lite run with one import changed."""

import numpy as np
import pytest

import lite_core as lite
from lite_paddle import paddlelite
from lite_paddle.paddlelite import (
    CxxConfig,
    MobileConfig,
    Opt,
    Place,
    PrecisionType,
    TargetType,
    create_paddle_predictor,
)
from tests import corpus
from tests.paddle.archives import nb_file
from tests.paddle.programs import pir_program

FOLDER = corpus.path("resnet_legacy")
PROGRAM, WEIGHTS = FOLDER / "model.pdmodel", FOLDER / "model.pdiparams"


def config_for(folder=FOLDER, places=(TargetType.X86, TargetType.Host)):
    config = CxxConfig()
    config.set_model_dir(str(folder))
    config.set_valid_places([Place(target, percision=PrecisionType.FP32) for target in places])
    return config


def assert_runs(predictor, name="resnet_legacy"):
    x, y = predictor.get_input(0), predictor.get_output(0)  # handles stay live
    for case in corpus.cases(name):
        x.from_numpy(case.inputs[predictor.get_input_names()[0]])
        assert predictor.run() is None
        assert y.shape() == list(case.outputs[0].shape)
        corpus.assert_close(y.numpy(), case.outputs[0])


def test_a_star_import_gives_the_fourteen_names():
    assert len(paddlelite.__all__) == 14


def test_the_model_may_be_a_folder_two_files_or_two_buffers():
    by_files, by_buffers = config_for("ignored"), CxxConfig()
    by_files.set_model_file(str(PROGRAM))
    by_files.set_param_file(str(WEIGHTS))
    by_buffers.set_model_buffer(
        PROGRAM.read_bytes(), PROGRAM.stat().st_size, WEIGHTS.read_bytes(), WEIGHTS.stat().st_size
    )
    assert by_buffers.is_model_from_memory()
    for config in (config_for(), by_files, by_buffers):
        assert_runs(create_paddle_predictor(config))


def test_an_opencl_place_means_the_opencl_target():
    predictor = create_paddle_predictor(config_for(places=[TargetType.OpenCL, TargetType.ARM]))
    assert predictor._engine.context.target == "opencl"
    assert_runs(predictor)


def test_a_foreign_place_is_skipped_with_a_warning_or_refused_if_alone():
    with pytest.warns(UserWarning, match="no target for XPU"):
        assert_runs(create_paddle_predictor(config_for(places=[TargetType.XPU, TargetType.X86])))
    with pytest.raises(lite.TargetError, match="no target for Metal"):
        create_paddle_predictor(config_for(places=[TargetType.Metal]))


def test_flat_lists_go_in_after_resize_and_come_out():
    predictor, case = create_paddle_predictor(config_for()), corpus.cases("resnet_legacy")[0]
    [(name, x)] = case.inputs.items()
    handle = predictor.get_input_by_name(name)
    assert handle.shape()[:2] == [-1, 3]
    with pytest.raises(lite.InputError, match="call resize first"):
        handle.set_float_data(x.ravel().tolist())
    handle.resize(list(x.shape))
    handle.set_float_data(x.ravel().tolist())
    predictor.run()
    assert predictor.get_output(0).precision() == PrecisionType.FP32
    corpus.assert_close(np.float32(predictor.get_output(0).float_data()), case.outputs[0].ravel())


def test_lod_goes_in_and_comes_out():
    predictor, case = create_paddle_predictor(config_for(corpus.path("lac_fluid"))), corpus.cases("lac_fluid")[0]
    [tensor] = case.inputs.values()
    predictor.get_input(0).from_numpy(tensor.numpy())
    predictor.get_input(0).set_lod(tensor.lod)
    predictor.run()
    assert predictor.get_output(0).lod() == tensor.lod
    corpus.assert_close(predictor.get_output(0).numpy(), case.outputs[0])


def test_a_failed_run_leaves_no_stale_output():
    predictor = create_paddle_predictor(config_for())
    assert_runs(predictor)
    predictor.get_input(0).from_numpy(np.zeros((1, 4, 32, 32), np.float32))
    with pytest.raises(lite.InputError, match=r'cannot take input "\w+" of shape \[1, 4, 32, 32\].*conv2d'):
        predictor.run()
    with pytest.raises(lite.InputError, match="holds no data"):
        predictor.get_output(0).numpy()


def test_mobile_config_takes_an_nb_file_its_bytes_or_the_original_model(tmp_path):
    (nb := tmp_path / "model.nb").write_bytes(nb_file("mobilenetv1_fluid/arm+2.7.1"))
    config = MobileConfig()
    for choose, source in (
        (config.set_model_from_file, str(nb)),
        (config.set_model_from_buffer, nb.read_bytes()),
        (config.set_model_from_file, str(corpus.path("mobilenetv1_fluid"))),
    ):
        choose(source)
        predictor = create_paddle_predictor(config)
        assert type(predictor) is paddlelite.LightPredictor and predictor._engine.context.target == "cpu"
        assert_runs(predictor, "mobilenetv1_fluid")


def test_an_nb_file_for_opencl_runs_there_if_it_can(monkeypatch, caplog):
    config = MobileConfig()
    config.set_model_from_buffer(nb_file("last_operators_have_several_outputs/opencl"))
    assert create_paddle_predictor(config)._engine.context.target == "opencl"
    monkeypatch.delitem(lite.plugins.installed().targets, "opencl")
    config.set_model_from_buffer(nb_file("mobilenetv1_fluid/opencl"))
    assert_runs(create_paddle_predictor(config), "mobilenetv1_fluid")
    assert "made for OpenCL, and runs on the CPU" in caplog.text


def test_opt_checks_a_model_and_explains_that_it_converts_nothing(capsys):
    opt = Opt()
    opt.set_model_dir(str(FOLDER))
    opt.check_if_model_supported(True)
    assert "conv2d" in capsys.readouterr().out
    with pytest.raises(lite.UnsupportedError, match="as it loads"):
        opt.run()


def test_a_run_that_lacks_an_input_leaves_no_stale_output():
    predictor = create_paddle_predictor(config_for())
    assert_runs(predictor)
    predictor.get_input(0).resize([1])  # which drops its data
    for stale in (predictor.run, predictor.get_output(0).numpy):
        with pytest.raises(lite.InputError, match="holds no data"):
            stale()


def test_an_input_may_have_other_sizes_than_its_file_declares():
    config, program = CxxConfig(), pir_program("1.relu")
    config.set_model_buffer(program, len(program), b"", 0)
    predictor = create_paddle_predictor(config)
    predictor.get_input(0).from_numpy(np.float32([[-1, 2]]))
    predictor.run()
    assert predictor.get_output(0).numpy().tolist() == [[0, 2]]


def test_settings_for_an_npu_can_be_read_back():
    config = CxxConfig()
    config.set_nnadapter_device_names(["first"])
    config.set_nnadapter_model_cache_dir("cache")
    assert (config.nnadapter_device_names(), config.nnadapter_model_cache_dir()) == (["first"], "cache")
    assert config.nnadapter_context_properties() == ""
