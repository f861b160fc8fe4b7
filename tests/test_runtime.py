import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from onnx_cases import rows
from onnxruntime.datasets import get_example

from edge_teach import EdgeTeachError, runtime
from edge_teach.graphs.perceptron import perceptron

MODEL = Path(get_example("sigmoid.onnx")).read_bytes()
FEEDS = {"x": np.zeros((3, 4, 5), np.float32)}


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(runtime, "_has_gpu", lambda: False)


@pytest.fixture
def broken_gpu(monkeypatch):
    """A driver is there, but ONNX Runtime drops the GPU providers, as it does without cuDNN."""
    load = runtime.ort.InferenceSession

    def fall_back(model, options, providers):
        if len(providers) > 1:
            print("EP Error libcudnn.so.8 is missing")
        return load(model, options, providers=providers[-1:])

    monkeypatch.setattr(runtime, "_has_gpu", lambda: True)
    monkeypatch.setattr(runtime.ort, "get_available_providers", lambda: list(runtime.PROVIDERS.values()))
    monkeypatch.setattr(runtime.ort, "InferenceSession", fall_back)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


def test_auto_without_a_gpu_runs_on_the_cpu_in_silence(no_gpu, capfd):
    session = runtime.Session(MODEL)
    assert (session.provider, session.threads) == ("cpu", runtime.usable_cores())
    np.testing.assert_allclose(session.run(FEEDS)[0], 0.5)
    assert capfd.readouterr() == ("", "")


def test_threads_are_set_and_do_not_spin():
    options = runtime.Session(MODEL, "cpu", threads=3)._session.get_session_options()
    assert options.intra_op_num_threads == 3
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_the_default_threads_are_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(runtime.os, "sched_getaffinity", lambda _: {0, 3, 4})
    assert runtime.Session(MODEL, "cpu")._session.get_session_options().intra_op_num_threads == 3


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(("count", "row_bytes"), [(1, 2**20), (2, 2**20), (37, 2**21), (5, 2**28), (40, 1)])
def test_a_batch_that_is_cut_into_runs_gives_the_same_rows(threads, count, row_bytes):
    model = perceptron([rows((3,), 4)], [np.ones(3)])
    x, session = rows((4,), count), runtime.Session(model, "cpu", threads, row_bytes=row_bytes)
    with patch.object(session._session, "run", wraps=session._session.run) as run:
        np.testing.assert_allclose(session.run({"x": x})[0], x @ rows((3,), 4) + 1, atol=1e-5)
    sizes = [len(call.args[1]["x"]) for call in run.call_args_list]
    assert sum(sizes) == count and max(sizes) <= max(1, 2**24 // row_bytes)
    in_each_run = session._session.get_session_options().intra_op_num_threads
    assert in_each_run == (threads if row_bytes == 2**28 else 1)
    assert len(sizes) >= min(count, threads // in_each_run)
    with pytest.raises(EdgeTeachError, match="cannot run the model"):
        session.run({"x": rows((5,), count)})


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
@pytest.mark.parametrize("machine", ["no_gpu", "broken_gpu"])
def test_a_provider_that_was_asked_for_never_falls_back(provider, machine, request, monkeypatch, tmp_path):
    request.getfixturevalue(machine)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(EdgeTeachError, match=f"{provider} provider does not load.*--provider cpu"):
        runtime.Session(MODEL, provider)


def test_auto_says_why_it_left_a_gpu_unused(broken_gpu, caplog, capsys):
    assert runtime.Session(MODEL).provider == "cpu"
    assert "libcudnn.so.8" in caplog.text
    assert capsys.readouterr().out == ""


def test_the_probe_gives_a_reason_for_each_provider_that_fails(no_gpu):
    reasons = runtime.probe_providers()
    assert reasons["cpu"] is None
    assert reasons["cuda"] and reasons["tensorrt"]


def test_mistakes_get_one_message(capfd):
    with pytest.raises(EdgeTeachError, match="no provider 'gpu'"):
        runtime.Session(MODEL, "gpu")
    with pytest.raises(EdgeTeachError, match="cannot load the model"):
        runtime.Session(b"not a model", "cpu")
    with pytest.raises(EdgeTeachError, match="cannot run the model"):
        runtime.Session(MODEL, "cpu").run({"x": np.zeros(2, np.float32)})
    assert capfd.readouterr() == ("", "")
