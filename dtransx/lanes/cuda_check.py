"""Whether CUDA can be used, and if not, what is missing."""

import os
from importlib import import_module
from importlib.util import find_spec

from dtransx.errors import InputError

_INSTALL = 'install dtransx with its gpu extra: pip install ".[gpu]" in a clone'
_NO_DEVICE = "CUDA_ERROR_NO_DEVICE"


def require_gpu() -> None:
    """Raise unless kernels can run: on a GPU, or in the simulator if the user switched it on."""
    if problem := missing():
        raise InputError(f"CUDA was asked for, but {problem}")


def missing_for_training() -> str | None:
    """As ``missing``, for what training and ranking need beyond kernels."""
    from numba import config

    if (problem := missing()) or config.ENABLE_CUDASIM:
        return problem
    for module, package in (("cupy", "CuPy"), ("dask_cuda", "dask-cuda")):
        try:
            import_module(module)
        except ImportError as error:
            is_absent, reason = error.name == module, " ".join(str(error).split())
            fault = "is not installed" if is_absent else f"does not load ({reason})"
            return f"{package} {fault}; {_INSTALL}"
    try:
        import_module("cupy.cuda").cublas  # noqa: B018 (CuPy loads the library here)
    except ImportError as error:
        return f"cuBLAS does not load ({' '.join(str(error).split())}); {_INSTALL}"
    if os.environ.get("CUPY_TF32", "0") != "0":
        return "CUPY_TF32 is set, and would round scores too coarsely to rank them; unset it"
    return None


def missing() -> str | None:
    """Say what keeps kernels from running. Asking starts the driver in this process."""
    from numba import config

    if config.ENABLE_CUDASIM:
        return None
    # Numba has a CUDA target of its own, which imports well and then fails to compile the lanes.
    if find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed; {_INSTALL}"
    try:
        from numba import cuda
        from numba.cuda.cudadrv import nvvm
    except (ImportError, AttributeError) as error:  # AttributeError: a NumPy that is too new
        return f"numba-cuda does not load ({error}); {_INSTALL}"
    try:
        devices = len(cuda.gpus)
    except Exception as error:  # the bindings raise many kinds, none of them public
        if _NO_DEVICE not in str(error):
            return f"no working NVIDIA driver was found ({' '.join(str(error).split())})"
        devices = 0
    if not devices:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        return f"the NVIDIA driver finds no GPU{hint}"
    if not nvvm.is_available():
        return f"the CUDA compiler library, NVVM, was not found; {_INSTALL}"
    return None
