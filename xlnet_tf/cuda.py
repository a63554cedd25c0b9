"""Helping TensorFlow to find NVIDIA's libraries. This must run before it looks for GPUs, so it does not import it."""

import contextlib
import ctypes
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

_LIST_GPUS = "import xlnet_tf, tensorflow; tensorflow.config.list_physical_devices('GPU')"
_FAULT = re.compile(r"\] (.*(?:Could not load dynamic library|failed call to cuInit|kernel version .* not match).*)")


def installed(name: str) -> Path | None:
    """A file or folder of the packages that the `gpu` extra installs."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return next((Path(root, name) for root in roots or () if Path(root, name).exists()), None)


def set_up() -> None:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or TensorFlow takes all of a GPU's memory at once
    # TensorFlow's wheel does not search cuSOLVER's folder, and registers no GPU without it. Once loaded, it is found.
    if solver := installed("cusolver/lib/libcusolver.so.11"):
        with contextlib.suppress(OSError):  # `why_no_gpu` reports it
            ctypes.CDLL(str(solver))
    # XLA would prefer a system CUDA's compiler, whose version may fit neither these libraries nor the driver.
    flags = os.environ.get("XLA_FLAGS", "")
    if (compiler := installed("cuda_nvcc/bin/ptxas")) and "xla_gpu_cuda_data_dir" not in flags:
        os.environ["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{compiler.parent.parent}" {flags}'


def expects_gpu() -> bool:
    """Whether there is an NVIDIA driver, and the user has not hidden its GPUs."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def memory_sizes() -> list[int]:
    """Returns the bytes of each GPU that the driver shows, which TensorFlow does not tell."""
    if not expects_gpu():
        return []
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, size = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):  # each call returns 0 for success
        return []
    sizes = []
    for n in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), n) or driver.cuDeviceTotalMem_v2(ctypes.byref(size), device):
            return []
        sizes.append(size.value)
    return sizes


def why_no_gpu() -> str:
    """TensorFlow's reason, and the remedy. It gives the reason once, and only if asked, so a new process asks."""
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    output = subprocess.run([sys.executable, "-c", _LIST_GPUS], env=verbose, capture_output=True, text=True).stderr
    faults = [fault.partition("; LD_LIBRARY_PATH")[0] for fault in _FAULT.findall(output) if "nvinfer" not in fault]
    if not faults:
        return (
            "A new process reports no fault. Import xlnet_tf before TensorFlow first uses a device, and check that "
            "the installed package is `tensorflow`, not `tensorflow-cpu`."
        )
    if any("cuInit" in fault for fault in faults):
        remedy = "Check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES names one."
    else:
        remedy = 'Install the `gpu` extra: `make setup-gpu`, or `pip install ".[gpu]"` in the clone.'
    return f"TensorFlow says: {faults[0].rstrip('.')}. {remedy}"
