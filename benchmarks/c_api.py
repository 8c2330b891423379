"""The C API through its own header, as any foreign-function interface sees it. The tests use this too."""

import re
from pathlib import Path

import cffi
import numpy as np

import ewaldine

ffi = cffi.FFI()
for name in ("messenger.h", "ewaldine.h"):
    text = (Path(__file__).parents[1] / "include/ewaldine" / name).read_text()
    ffi.cdef(re.sub(r"#ifdef __cplusplus.*?#endif|^#.*?$|EWALDINE_API", "", text, flags=re.DOTALL | re.MULTILINE))
# The module has loaded the library, so its handle resolves the library's symbols.
lib = ffi.dlopen(ewaldine._core.__file__)


def check_status(status: int) -> None:
    if status != lib.EWALDINE_OK:
        error_type = ValueError if status in (lib.EWALDINE_INVALID_INPUT, lib.EWALDINE_LIMIT_EXCEEDED) else RuntimeError
        raise error_type(ffi.string(lib.ewaldine_last_error()).decode())


def to_c_array(values: np.ndarray) -> dict:
    return {"data": ffi.from_buffer(values), "precision": values.dtype == np.float32}


class Plan:
    """For these atoms, whose charges have a row for each state. `choose_options` are the C struct's fields."""

    def __init__(self, positions, charges, cell, exclusions, device: str, precision: str, **choose_options) -> None:
        self._inputs = positions, charges = np.ascontiguousarray(positions), np.ascontiguousarray(charges)
        self._atoms = ffi.new("ewaldine_atoms *", {"count": len(positions), "positions": to_c_array(positions)})
        if charges.ndim == 1:
            self._atoms.charges = to_c_array(charges)
        else:
            self._atoms.states = self._states = ffi.new("ewaldine_array[]", [to_c_array(state) for state in charges])
            self._atoms.state_count = len(charges)
        pairs = np.zeros(len(exclusions), [("ends", np.int32, 2), ("scale", float)])
        pairs["ends"] = np.reshape(exclusions, (-1, 2))
        common = {"device": {"kind": device == "cuda"}, "precision": precision == "single"}
        common |= {"exclusions": ffi.from_buffer("ewaldine_exclusion[]", pairs), "exclusion_count": len(pairs)}
        rows, parameters, plan_pointer = (
            cell.ravel().tolist(),
            ffi.new("ewaldine_parameters *"),
            ffi.new("ewaldine_plan **"),
        )
        check_status(lib.ewaldine_choose_parameters(self._atoms, rows, [common | choose_options], parameters))
        check_status(lib.ewaldine_plan_create(rows, parameters, [common], plan_pointer))
        self._plan = ffi.gc(plan_pointer[0], lib.ewaldine_plan_destroy)

    def bind(self, **fields):
        """A call with these fields of `ewaldine_request`, which returns the result."""
        converted = {
            name: to_c_array(value) if isinstance(value, np.ndarray) else value for name, value in fields.items()
        }
        request, result = ffi.new("ewaldine_request *", converted), ffi.new("ewaldine_result *")

        def call(_keep_alive=fields):
            check_status(lib.ewaldine_plan_compute(self._plan, self._atoms, request, result))
            return result

        return call
