#include <bit>

#include "parameters.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;

void create(BatchPlan* plan, double tolerance, nb::handle parameters, const std::string& device,
            const std::string& precision, double coulomb_constant) {
    new (plan) BatchPlan({tolerance, parameters.is_none() ? std::nullopt : std::optional(from_python(parameters)),
                          Device::parse(device), to_precision(precision), coulomb_constant});
}

/// Cells are contiguous, and of shape (B, 3, 3).
template <class Array>
auto cells_view(const Array& array) {
    auto view = to_view(array);
    view.component_stride = 1;
    return view;
}

void run(BatchPlan& plan, const Input& positions, const Input& charges, const Input& cells,
         const std::optional<Input>& systems, const std::optional<std::array<std::optional<Input>, 3>>& direction,
         const std::array<std::optional<Output>, 4>& outputs, int threads, std::uintptr_t stream, bool wait,
         const std::optional<Output>& workspace) {
    Batch batch{to_view(positions), to_view(charges), cells_view(cells)};
    if (systems) batch.systems = {systems->data(), static_cast<int>(systems->itemsize()), systems->stride(0)};
    const BatchOutputs views{to_view(outputs[0]), to_view(outputs[1]), to_view(outputs[2]), {}, cells_view(outputs[3])};
    BatchCall call{threads, std::bit_cast<void*>(stream), wait};
    if (workspace) call.workspace = {static_cast<std::byte*>(workspace->data()), workspace->nbytes()};
    if (!direction) return call_without_gil([&] { plan.compute(batch, views, call); });
    const BatchDirection change{to_view((*direction)[0]), to_view((*direction)[1]), cells_view((*direction)[2])};
    call_without_gil([&] { plan.differentiate(batch, change, views, call); });
}

}  // namespace

void bind_batch(nb::module_& module) {
    nb::class_<BatchPlan>(module, "BatchPlan")
        .def("__init__", create, "tolerance"_a, "parameters"_a.none(), "device"_a, "precision"_a, "coulomb_constant"_a)
        .def("run", run, "positions"_a, "charges"_a, "cells"_a, "systems"_a.none(), "direction"_a.none(), "outputs"_a,
             "threads"_a, "stream"_a, "wait"_a, "workspace"_a.none())
        .def("workspace_bytes", &BatchPlan::workspace_bytes);
}

}  // namespace ewaldine::python
