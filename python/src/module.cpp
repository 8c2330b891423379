#include <nanobind/stl/tuple.h>

#include "bindings.hpp"

namespace ewaldine::python {
namespace {

PyObject* exception_type(ErrorCode code) {
    if (code == ErrorCode::InvalidInput || code == ErrorCode::LimitExceeded) return PyExc_ValueError;
    return code == ErrorCode::OutOfMemory ? PyExc_MemoryError : PyExc_RuntimeError;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
    try {
        std::rethrow_exception(exception);
    } catch (const Error& error) {
        PyErr_SetString(exception_type(error.code()), error.what());
    }
}

auto list_devices() {
    std::vector<std::tuple<std::string, std::string, std::size_t>> rows;
    for (const auto& [device, name, memory] : devices()) rows.emplace_back(to_string(device), name, memory);
    return rows;
}

}  // namespace
}  // namespace ewaldine::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
    using namespace ewaldine;
    // PyTorch keeps its operators, and so their plans, past the end of the interpreter.
    nanobind::set_leak_warnings(false);
    nanobind::register_exception_translator(python::translate);
    module.attr("VERSION") = version();
    module.attr("COULOMB_CONSTANT") = kCoulombConstant;
    module.attr("DEFAULT_TOLERANCE") = kDefaultTolerance;
    module.attr("MAX_ATOMS") = kMaxAtoms;
    module.attr("MAX_STATES") = kMaxStates;
    module.attr("MAX_EXCLUSIONS") = kMaxExclusions;
    module.attr("MAX_LENNARD_JONES_TYPES") = kMaxLennardJonesTypes;
    module.attr("MAX_SYSTEMS") = kMaxSystems;
    module.attr("MAX_GRID_POINTS") = kMaxGridPoints;
    module.def("devices", python::list_devices);
    python::bind_parameters(module);
    python::bind_lennard_jones(module);
    python::bind_plan(module);
    python::bind_batch(module);
    python::bind_distributed(module);
    python::bind_stages(module);
    python::bind_text(module);
    python::bind_tune(module);
}
