"""Markdown tables, printed row by row."""

import numpy as np

import ewaldine


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_microseconds(seconds: float) -> str:
    if np.isnan(seconds):
        return ""
    return f"{1e6 * seconds:,.1f}" if seconds < 1e-3 else f"{1e6 * seconds:,.0f}"


def format_parameters(parameters: ewaldine.Parameters) -> str:
    grid = f"{parameters.grid[0]}^3" if len(set(parameters.grid)) == 1 else "x".join(map(str, parameters.grid))
    return f"{grid}, P = {parameters.order}" + (f", c = {parameters.bandwidth:g}" if parameters.bandwidth else "")
