import inspect
from pathlib import Path

import numpy as np
import pytest

import solune
from solune import SoluneError, open_results, write_results
from solune.cli import app
from solune.jobs.options import OPTIONS
from tests.jobs.fake import run_flow, run_rejected, write_video

JOB_FUNCTIONS = {
    "flow": "write_results",
    "measure": "measure",
    "track": "write_tracks",
    "register": "write_registered",
    "view": "write_view",
}


@pytest.mark.parametrize("command_name", JOB_FUNCTIONS)
def test_every_command_takes_every_shared_option(command_name):
    callbacks = {command.callback.__name__: command.callback for command in app.registered_commands}
    cli_names = {name for name, option in OPTIONS.items() if option.cli_type}
    assert cli_names <= inspect.signature(callbacks[command_name]).parameters.keys()
    assert "options" in inspect.signature(getattr(solune, JOB_FUNCTIONS[command_name])).parameters


def test_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'strides'"):
        write_results("frames", "out", strides=2)


def test_sequence_selects_one_clip_and_the_others_stay_protected(estimator, capsys):
    write_video("frames/a.mkv", [10, 11])
    assert "choose with --sequence among a, 0" in run_rejected("frames -o out --sequence b", capsys)
    assert "is an input" in run_rejected("frames -o frames/0.png --sequence a --overwrite", capsys)
    assert run_flow("frames -o out --sequence a") == 0
    assert estimator.estimated_levels == [10]


@pytest.mark.parametrize("output", ["out", "clip.h5"])
def test_arrays_and_a_loaded_estimator_with_callbacks(output, estimator):
    frames = np.arange(3, dtype=np.uint8).reshape(3, 1, 1) + np.zeros((9, 13), np.uint8)
    messages, progress = [], []
    options = {"on_message": messages.append, "on_progress": lambda *counts: progress.append(counts)}
    write_results(frames, output, weights=estimator.load("loaded", "cpu", "fp32"), **options)
    assert (messages, progress) == (["Found 1 sequence, 2 pairs"], [(1, 2), (2, 2)])
    assert [estimate.flow[0, 0].tolist() for estimate in open_results(output)["frames"]] == [[1, 0], [1, 1]]
    with pytest.raises(SoluneError, match="`overwrite`"):
        write_results(frames + 1, output)


def test_python_error_has_the_path_and_no_flag():
    Path("truth.flo").touch()
    with pytest.raises(SoluneError) as error:
        write_results("frames", "truth.flo", frames=slice(2))
    assert error.value.path == Path("truth.flo")
    assert "-o" not in str(error.value)


def test_loaded_estimator_keeps_its_hold_still_unless_the_option_is_given(estimator):
    loaded = estimator.load("loaded", "cpu", "fp32").with_hold_still(False)
    for output, options, expected in [("a", {}, False), ("b", {"hold_still": True}, True)]:
        write_results("frames", output, weights=loaded, **options)
        assert open_results(output)["0"].settings["--hold-still"] is expected
