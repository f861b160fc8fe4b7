"""ONNX Runtime sessions, providers and threads. The only module that imports onnxruntime."""

from __future__ import annotations

import ctypes
import hashlib
import io
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import usable_cores

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
VERSION: str = ort.__version__

_CACHED_BYTES = 16 * 2**20  # of rows in one run; beyond this a core's caches overflow
_SHARED_BYTES = 384 * 2**20  # a default batch takes no more, so larger rows cannot keep every thread busy
_PLANNED_BYTES = 16 * 2**20  # a larger model gains nothing from planned memory, which it would hold twice

log = logging.getLogger(__name__)


class ProviderError(EdgeTeachError):
    """A provider that was asked for does not load."""

    def __init__(self, provider: str, reason: str) -> None:
        super().__init__(
            f"The {provider} provider does not load: {reason}. "
            "Run `edge-teach doctor` for the remedy, or use --provider cpu."
        )
        self.reason = reason


class Session:
    """A loaded model. ``provider`` names the one that runs it, and never changes afterwards.

    "auto" is CUDA where that loads, and otherwise the CPU. It is never TensorRT, which takes minutes to
    start. ``optimise=False`` runs the graph as written, and loads sooner.

    ``row_bytes``, the memory that a row takes, is for passes over many independent rows. On the CPU a batch
    is then cut into runs that fit a core's caches, and each thread takes whole runs. That is faster than
    threads that share each operator, as those sleep and wake at every node.
    """

    def __init__(
        self,
        model: bytes,
        provider: str = "auto",
        threads: int | None = None,
        *,
        optimise: bool = True,
        row_bytes: int = 0,
    ) -> None:
        if provider != "auto" and provider not in PROVIDERS:
            raise EdgeTeachError(f"There is no provider {provider!r}. Use auto, {', '.join(PROVIDERS)}.")
        if threads is not None and threads < 1:
            raise EdgeTeachError(f"threads is {threads}. Give 1 or more.")
        self.threads = threads or usable_cores()
        self.provider = provider
        if provider == "auto":
            self.provider = "cpu" if _obstacle("cuda") else "cuda"
        lanes = self.threads if row_bytes and self.threads * row_bytes <= _SHARED_BYTES else 1
        on_cpu = _options(self.threads // lanes, optimise, len(model) < _PLANNED_BYTES)
        try:
            options = on_cpu if self.provider == "cpu" else _options(self.threads, optimise, True)
            self._session = _load(model, self.provider, options)
        except ProviderError as error:
            if provider != "auto":
                raise
            log.warning("Running on the CPU, as the cuda provider does not load: %s.", error.reason)
            self.provider, self._session = "cpu", _load(model, "cpu", on_cpu)
        self._most_rows = _rows_in_run(row_bytes, len(model)) if row_bytes and self.provider == "cpu" else 0
        self._lanes = lanes
        self._map = ThreadPoolExecutor(lanes).map if lanes > 1 else map

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None) -> list[np.ndarray]:
        rows = max(map(len, feeds.values())) if self._most_rows else 1
        if rows <= 1:
            return self._run(feeds, outputs)
        count = min(rows, -(-rows // (self._most_rows * self._lanes)) * self._lanes)
        cuts = [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]
        parts = self._map(lambda cut: self._run({name: x[cut] for name, x in feeds.items()}, outputs), cuts)
        return [np.concatenate(values) for values in zip(*parts)]

    def _run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None) -> list[np.ndarray]:
        try:
            return self._session.run(outputs, feeds)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise EdgeTeachError(
                f"ONNX Runtime cannot run the model: {_gist(error)}. Check that the input suits it."
            ) from error


def probe_providers() -> dict[str, str | None]:
    """Run a tiny model on each provider. Its value is None if that worked, and otherwise the reason.

    A broken GPU stack can abort the process, so a caller that must survive that uses a child process.
    """
    model = Path(get_example("sigmoid.onnx")).read_bytes()
    reasons: dict[str, str | None] = {}
    for provider in PROVIDERS:
        try:
            Session(model, provider, threads=1).run({"x": np.zeros((3, 4, 5), np.float32)})
            reasons[provider] = None
        except EdgeTeachError as error:
            reasons[provider] = error.reason if isinstance(error, ProviderError) else _gist(error.__cause__)
    return reasons


def _rows_in_run(row_bytes: int, model_bytes: int) -> int:
    """As few as the caches hold, but enough to share the cost of each node and of reading the weights."""
    sharing = min(8 * _CACHED_BYTES // row_bytes, 6)
    return max(_CACHED_BYTES // row_bytes, sharing, model_bytes // row_bytes, 1)


def _options(threads: int, optimise: bool, plan_memory: bool) -> Any:
    options = ort.SessionOptions()
    options.enable_mem_pattern = plan_memory
    options.intra_op_num_threads = threads  # left to itself, ONNX Runtime counts offline cores too
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # spinning burns energy
    options.log_severity_level = 4  # errors come back as exceptions, and would be printed twice
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def _obstacle(provider: str) -> str | None:
    """Why the provider is not worth trying: without a driver, the attempt prints errors."""
    if PROVIDERS[provider] not in ort.get_available_providers():
        return f"this build of ONNX Runtime {VERSION} does not include it"
    if provider != "cpu" and not _has_gpu():
        return "no NVIDIA GPU with a working driver was found"
    return None


def _has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _load(model: bytes, provider: str, options: Any) -> Any:
    obstacle = _obstacle(provider)
    if obstacle:
        raise ProviderError(provider, obstacle)
    chain: list[Any] = [PROVIDERS["cpu"]]  # it takes the nodes that have no GPU kernel
    if provider != "cpu":
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TF32 keeps three digits, too few for scores
        chain.insert(0, PROVIDERS["cuda"])
    if provider == "tensorrt":
        chain.insert(0, (PROVIDERS["tensorrt"], _engine_cache(model)))
    said = io.StringIO()  # on a provider's failure, ONNX Runtime prints the reason and tries the next
    try:
        with redirect_stdout(said):
            session = ort.InferenceSession(model, options, providers=chain)
    except Exception as error:
        raise EdgeTeachError(
            f"ONNX Runtime {VERSION} cannot load the model: {_gist(error)}. "
            "Export it again from its source with `edge-teach export`."
        ) from error
    if session.get_providers()[0] != PROVIDERS[provider]:
        raise ProviderError(provider, _gist(said.getvalue()) or "its CUDA libraries were not found")
    session.disable_fallback()
    return session


def _engine_cache(model: bytes) -> dict[str, str]:
    """One folder for each model and runtime: ONNX Runtime does not notice that an engine is stale."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "edge-teach" / "tensorrt" / f"{VERSION}-{hashlib.sha256(model).hexdigest()[:32]}"
    folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}


def _gist(error: object) -> str:
    return " ".join(str(error).replace("*", "").split()).rstrip(".")
