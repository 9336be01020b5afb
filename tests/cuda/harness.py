"""Three ways to test a CUDA kernel: simulate it, assemble it, or run it on a GPU.

Write a *case*: a module-level function that takes "cpu" or "cuda" and returns what it computed.
Then ``simulated(case, "cuda")`` and, under ``on_hardware``, ``case("cuda")`` must each match
``case("cpu")``. ``assemble`` shows that the real compiler takes the kernel, and ``dry_launch`` that
the real dispatcher links it and takes its arguments.

This folder must not get an ``__init__.py``: pytest would import it as ``cuda``, NVIDIA's package.
"""

import dataclasses
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import pytest

from dtransx.lanes.cuda_check import missing

ARCHITECTURES = ((8, 0), (9, 0))
_ROOT = Path(__file__).parents[2]

needs_numba_cuda = pytest.mark.skipif(
    find_spec("numba_cuda") is None, reason="numba-cuda is not installed (the test-cuda extra)"
)


def on_hardware(test: Callable[..., None]) -> Callable[..., None]:
    """Mark a test for ``pytest -m gpu``, and skip it where no GPU can run it."""
    problem = missing()
    return pytest.mark.gpu(pytest.mark.skipif(problem is not None, reason=str(problem))(test))


def simulated(case: Callable[..., Any], *args: Any) -> Any:
    """``case(*args)`` under the simulator, which must be chosen before Numba is imported."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "call.pickle"
        path.write_bytes(pickle.dumps((case, args)))
        command = [sys.executable, "-W", "error::RuntimeWarning", "-m", __spec__.name, str(path)]
        environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
        done = subprocess.run(command, cwd=_ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return pickle.loads(path.read_bytes())


def assemble(kernel: Any, *args: Any) -> str:
    """Compile a ``Kernel`` for arguments like these host ones, assemble it, and return its PTX."""
    from numba import cuda, typeof

    ptxas = _ptxas()
    for major, minor in ARCHITECTURES:
        # Callees ask for the current device, even when the architecture is given.
        with patch("numba.cuda.dispatcher.get_current_device") as device:
            device().compute_capability = (major, minor)
            ptx, _ = cuda.compile_ptx(kernel.entry, (typeof(0), typeof(args)), cc=(major, minor))
        doubles = re.findall(r"^\s*\w[\w.]*\.f64.*", ptx, re.MULTILINE)
        assert not doubles, f"float64 arithmetic: {doubles[:5]}"
        command = [ptxas, f"-arch=sm_{major}{minor}", "-o", os.devnull, "-"]
        done = subprocess.run(command, input=ptx, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return ptx


def dry_launch(kernel: Any, *args: Any) -> None:
    """Do all that a launch does short of the driver: type, compile, link and pack the arguments.

    A launch links with link-time optimisation, and so not through the PTX that ``assemble`` sees.
    """
    from cuda.core._kernel_arg_handler import ParamHolder
    from numba.cuda import codegen, dispatcher
    from numba.cuda.cudadrv import devicearray, driver

    context = MagicMock()
    context.device.compute_capability = ARCHITECTURES[-1]

    def stand_in(array: np.ndarray) -> Any:
        memory = driver.MemoryPointer(context, driver.binding.CUdeviceptr(4096), array.nbytes)
        return devicearray.DeviceNDArray(array.shape, array.strides, array.dtype, gpu_data=memory)

    def link(library: Any) -> MagicMock:
        assert library.get_cubin()
        return MagicMock()

    with (
        patch("numba.cuda.cudadrv.devices.get_context", return_value=context),
        patch("numba.cuda.to_device", stand_in),
        patch.object(driver.Driver, "get_version", return_value=(13, 0)),
        patch.object(codegen.CUDACodeLibrary, "get_cufunc", link),
        patch.object(dispatcher, "get_current_device", return_value=context.device),
        patch.object(dispatcher, "LaunchConfig"),
        patch.object(dispatcher, "launch") as launch,
    ):
        from dtransx.lanes.cuda import to_device

        kernel(1, *to_device(args))
    ParamHolder(launch.call_args.args[3:])  # after the stream, the grid and the kernel


def assert_match(found: Any, wanted: Any, tolerance: float = 0) -> None:
    """Compare arrays, however they are nested in dataclasses, mappings and sequences."""
    if dataclasses.is_dataclass(wanted):
        assert_match(vars(found), vars(wanted), tolerance)
    elif isinstance(wanted, Mapping):
        assert_match(list(found.items()), list(wanted.items()), tolerance)
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_match(*pair, tolerance)
    elif isinstance(wanted, np.ndarray):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
    else:
        assert found == wanted


def _ptxas() -> str:
    """The one that came with the compiler: an older one on the PATH rejects newer PTX."""
    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        pytest.skip("ptxas is not installed (the test-cuda extra)")
    return next(str(file.locate()) for file in files if file.stem == "ptxas")


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    function, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*arguments)))
