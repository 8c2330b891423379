"""Sharing a process with a program that uses FFTW, OpenMP or CUDA itself. Each test needs a new process."""

import ctypes.util
import subprocess
import sys

import pytest


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, timeout=120)


@pytest.mark.skipif(ctypes.util.find_library("fftw3_threads") is None, reason="FFTW has no shared libraries here")
def test_the_host_programs_fftw_is_never_used():
    run_python("""
import ctypes, os
import numpy as np

planner_calls = []
hook = ctypes.CFUNCTYPE(None)(lambda: planner_calls.append(1))
for prefix, name in (("fftw", "fftw3"), ("fftwf", "fftw3f")):
    fftw = ctypes.CDLL(f"lib{name}_threads.so.3", ctypes.RTLD_GLOBAL)
    fftw[f"{prefix}_plan_with_nthreads"](4)
    fftw[f"{prefix}_set_planner_hooks"](hook, hook)
data = (ctypes.c_float * 16)()
fftw.fftwf_plan_dft_1d(8, data, data, -1, 64)
assert len(planner_calls) == 2

import ewaldine
thread_count = len(os.listdir("/proc/self/task"))
parameters = ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=(33, 55, 66))  # These sizes need FFTW.
for precision in ("single", "double"):
    ewaldine.compute(np.eye(3), [1, -1, 1], 3 * np.eye(3), parameters=parameters, precision=precision, threads=1)
assert len(planner_calls) == 2
assert len(os.listdir("/proc/self/task")) == thread_count
""")


FORK_TWICE = """
import ctypes, os, signal, sys
if sys.argv[1] == "torch":
    import torch
    torch.set_num_threads(2)
    use_openmp = lambda: torch.ones(1 << 20).exp().sum()
else:
    region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    use_openmp = lambda: ctypes.CDLL("libgomp.so.1").GOMP_parallel(region, None, 2, 0)
if sys.argv[2] == "before":
    import ewaldine
use_openmp()

def compute_energy(threads):
    import ewaldine, ewaldine._water
    return ewaldine.compute(*ewaldine._water.build_water_box(3.0)[:3], threads=threads).energy

for generation in range(2):
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(60)
    assert compute_energy(3) == compute_energy(1)
    assert len(os.listdir("/proc/self/task")) >= 3
"""


@pytest.mark.parametrize(("host", "imported"), [("torch", "before"), ("libgomp", "before"), ("libgomp", "after")])
def test_a_child_runs_on_threads_after_the_host_program_used_openmp(host, imported):
    if host == "torch":
        pytest.importorskip("torch")
    run_python(FORK_TWICE, host, imported)


def test_a_plan_leaves_a_new_process_without_a_current_cuda_context(cupy):
    run_python("""
import ctypes
import numpy as np
import ewaldine

ewaldine.compute(np.eye(3), [1, -1, 1], 3 * np.eye(3), device=ewaldine.devices()[-1].device)
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(1)
assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context.value is None
active_devices = []
for index in range(len(ewaldine.devices()) - 1):
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    assert driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(is_active)) == 0
    active_devices += [index] * is_active.value
assert active_devices == [len(ewaldine.devices()) - 2]
""")
