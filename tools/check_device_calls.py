"""Finds device code that calls a host function by way of a constexpr one.

With --expt-relaxed-constexpr nvcc makes that a call to a null pointer, and silently drops all that depends on it.
Which functions of the standard library do so changes with GCC's version. Unoptimised PTX still shows the call.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLAGS = ["-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_90", "-G", "-ptx", "-D_GLIBCXX_NO_ASSERTIONS"]

FUNCTION = re.compile(r"\.(?:func|entry)\s+(?:\([^)]*\)\s*)?(\w+)[^;{]*\{(.*?)^\}$", re.DOTALL | re.MULTILINE)
NULL = re.compile(r"mov\.[ub]64\s+(%rd\d+), 0;")
# libstdc++'s assertions call a function with no arguments and no result, but only while compiling.
INDIRECT_CALL = re.compile(r"\.callprototype (?!\(\)_ \(\);).*\s+call\s+(?:\(\w+\),\s+)?(%rd\d+)")


def find_null_callers(nvcc: str, source: Path) -> list[str]:
    """Their mangled names."""
    command = [nvcc, *FLAGS, f"-I{ROOT}/include", f"-I{ROOT}/src", str(source), "-o", "-"]
    functions = FUNCTION.findall(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    if not functions:
        sys.exit(f"{source}: found no function in the PTX")
    return [name for name, body in functions if set(NULL.findall(body)) & set(INDIRECT_CALL.findall(body))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nvcc")
    parser.add_argument("sources", nargs="+", type=Path)
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda source: (source, find_null_callers(options.nvcc, source)), options.sources)
    errors = [f"{source}: device code calls a host function in {name}" for source, names in results for name in names]
    sys.exit("\n".join(errors) or None)
