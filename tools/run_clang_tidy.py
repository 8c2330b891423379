"""Runs clang-tidy on every C, C++ and CUDA file of a configured build directory."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

CUDA_DISABLED_CHECKS = [
    "-bugprone-narrowing-conversions",  # Thread and block indices are unsigned, and small.
    "-modernize-use-integer-sign-comparison",
    "-readability-non-const-parameter",  # It does not see writes through inline assembly or atomics.
    "-readability-implicit-bool-conversion",  # Warp intrinsics take their predicates as int.
    "-bugprone-dynamic-static-initializers",  # It takes __shared__ variables for statics.
    "-modernize-avoid-c-style-cast",  # It reports enum values in the arguments of variable templates.
]

MISSING_INTRINSICS = """
template <class T> __device__ T __ldca(const T* source);  // NOLINT
template <class T> __device__ void __stwb(T* target, T value);  // NOLINT
"""


def get_host_arguments(compiler: str) -> list[str]:
    """Makes clang use the standard library of this GCC."""
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True)
    return [f"--gcc-install-dir={Path(libgcc).parent}"]


def make_cuda_command(clang_tidy: str, entries: list[dict[str, str]], build_directory: Path) -> list[str]:
    """Checks all .cu files as one translation unit, since parsing CUDA's headers takes most of the time."""
    unit = build_directory / "all_kernels.cu"
    sources = [*sorted(ROOT.glob("src/cuda/**/*.cu")), *sorted(ROOT.glob("examples/*.cu"))]
    unit.write_text(
        MISSING_INTRINSICS
        + "".join(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in sources)
    )
    arguments = shlex.split(entries[0]["command"])
    system_includes = [Path(arguments[index + 1]) for index, argument in enumerate(arguments) if argument == "-isystem"]
    host_compiler = next(
        (argument.removeprefix("-ccbin=") for argument in arguments if argument.startswith("-ccbin=")), "g++"
    )
    return [
        *(clang_tidy, f"--checks={','.join(CUDA_DISABLED_CHECKS)}", str(unit), "--"),
        *("-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90", "-nocudalib", "-std=c++20"),
        f"--cuda-path={Path(arguments[0]).resolve().parents[1]}",
        *("-Wno-unknown-cuda-version", "-Xclang", "-target-sdk-version=12.9"),
        *(f"-I{ROOT}/include", f"-I{ROOT}/src", *(f"-isystem{path}" for path in system_includes)),
        *get_host_arguments(host_compiler),
    ]


def make_commands(clang_tidy: str, build_directory: Path) -> list[list[str]]:
    entries = json.loads((build_directory / "compile_commands.json").read_text())
    entries = [entry for entry in entries if "nanobind-static.dir" not in entry["output"]]
    cuda_entries = [entry for entry in entries if entry["file"].endswith(".cu")]
    commands = [make_cuda_command(clang_tidy, cuda_entries, build_directory)] if cuda_entries else []
    host_entries = [entry for entry in entries if entry not in cuda_entries]
    extra_arguments = get_host_arguments(shlex.split(host_entries[0]["command"])[0])
    # The kernels' source is the same for every instruction set, so Highway includes it for one.
    extra_arguments += ["-march=haswell", "-maes", "-DHWY_COMPILE_ONLY_STATIC"]
    options = [f"-p={build_directory}", *(f"--extra-arg={argument}" for argument in extra_arguments)]
    return commands + [[clang_tidy, *options, file] for file in dict.fromkeys(entry["file"] for entry in host_entries)]


def run_command(command: list[str]) -> bool:
    """Prints the findings, and returns whether there were none."""
    program, *arguments = command
    result = subprocess.run(
        [program, "--quiet", f"--config-file={ROOT}/.clang-tidy", *arguments], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("build_directory", type=Path)
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(run_command, make_commands(options.clang_tidy, options.build_directory)))))
