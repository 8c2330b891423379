#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>

#include <bit>

#include "parameters.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;
using GridPoints = std::tuple<std::array<int, 3>, Vector, Matrix>;
/// The package checks its length, which depends on whether the plan has a Lennard-Jones term.
using DeviceResult = nb::ndarray<double, nb::ndim<1>, nb::c_contig>;

std::vector<Exclusion> to_exclusions(const Pairs& pairs, const PairValues& scales) {
    std::vector<Exclusion> exclusions(pairs.shape(0));
    for (std::size_t k = 0; k < exclusions.size(); ++k) exclusions[k] = {pairs(k, 0), pairs(k, 1), scales(k)};
    return exclusions;
}

void* to_handle(std::uintptr_t address) { return std::bit_cast<void*>(address); }

void create_setup(Setup* setup, const std::string& device, const std::string& precision, const Pairs& pairs,
                  const PairValues& scales, double coulomb_constant, int threads, std::uintptr_t stream, bool mixed,
                  bool time_stages, bool monitor_accuracy, std::optional<LennardJonesArrays> lennard_jones) {
    new (setup) Setup{{Device::parse(device),
                       to_precision(precision),
                       {},
                       coulomb_constant,
                       threads,
                       to_handle(stream),
                       mixed,
                       time_stages},
                      to_exclusions(pairs, scales),
                      std::move(lennard_jones)};
    setup->options.monitor_accuracy = monitor_accuracy;
}

void create_plan(Plan* plan, const Matrix& cell, const Periodic& periodic, nb::handle parameters, const Setup& setup) {
    const Parameters converted = from_python(parameters);
    call_without_gil([&] { new (plan) Plan(Cell(cell, periodic), converted, setup.get()); });
}

/// Returns whether the plan refined its parameters.
bool enqueue(Plan& plan, const Input& positions, const Charges& charges, const OutputArrays& outputs, bool accumulate,
             bool energy, bool virial, unsigned terms, const std::vector<double>& weights, bool same_atoms_differ,
             const std::optional<Input>& probes, const GridPoints& grid, const std::optional<DeviceResult>& result,
             const std::optional<Input>& cell, std::uintptr_t positions_ready, std::uintptr_t forces_ready,
             bool may_block) {
    const AtomViews atoms(positions, charges);
    Request request = to_request(outputs, accumulate, energy, virial, terms, weights);
    request.device_result = result ? reinterpret_cast<Result*>(result->data()) : nullptr;
    request.device_cell = to_view(cell);
    request.signals = {to_handle(positions_ready), to_handle(forces_ready)};
    request.states.same_atoms_differ = same_atoms_differ;
    request.probes.positions = to_view(probes);
    std::tie(request.potential_grid.shape, request.potential_grid.origin, request.potential_grid.vectors) = grid;
    request.may_block = may_block;
    const Parameters previous = plan.parameters();
    call_without_gil([&] { plan.enqueue(atoms.get(), request); });
    return plan.parameters() != previous;
}

/// Returns the result, and whether the plan refined its parameters.
nb::tuple finish(Plan& plan) {
    const Parameters previous = plan.parameters();
    const Result result = call_without_gil([&] { return plan.wait(); });
    return nb::make_tuple(to_python(result), plan.parameters() != previous);
}

double check_accuracy(Plan& plan, const Input& positions, const Charges& charges) {
    const AtomViews atoms(positions, charges);
    return call_without_gil([&] { return plan.check_accuracy(atoms.get()); });
}

std::array<double, 4> estimate_error(Plan& plan, const Input& positions, const Charges& charges) {
    const AtomViews atoms(positions, charges);
    const auto [force, potential, energy, virial] = call_without_gil([&] { return plan.estimate_error(atoms.get()); });
    return {force, potential, energy, virial};
}

}  // namespace

void bind_plan(nb::module_& module) {
    nb::class_<Setup>(module, "Setup")
        .def("__init__", create_setup, "device"_a, "precision"_a, "pairs"_a, "scales"_a, "coulomb_constant"_a,
             "threads"_a, "stream"_a, "mixed"_a, "time_stages"_a, "monitor_accuracy"_a, "lennard_jones"_a.none());
    nb::class_<Fence>(module, "Fence")
        .def("is_complete", &Fence::is_complete)
        .def("wait", &Fence::wait, nb::call_guard<nb::gil_scoped_release>());
    nb::class_<Plan>(module, "Plan")
        .def("__init__", create_plan)
        .def("enqueue", enqueue, "positions"_a, "charges"_a, "outputs"_a, "accumulate"_a, "energy"_a, "virial"_a,
             "terms"_a, "weights"_a, "same_atoms_differ"_a, "probes"_a.none(), "grid"_a, "result"_a.noconvert().none(),
             "cell"_a.none(), "positions_ready"_a, "forces_ready"_a, "may_block"_a)
        .def("wait", finish)
        .def("ready", &Plan::ready)
        .def("record_fence", &Plan::record_fence)
        .def("is_capturing_graph", &Plan::is_capturing_graph)
        .def(
            "set_stream", [](Plan& plan, std::uintptr_t stream) { plan.set_stream(to_handle(stream)); },
            nb::call_guard<nb::gil_scoped_release>())
        .def("statistics",
             [](const Plan& plan) { return to_python(call_without_gil([&] { return plan.statistics(); })); })
        .def("estimate_error", estimate_error)
        .def("check_accuracy", check_accuracy)
        .def("set_cell",
             [](Plan& plan, const Matrix& cell) { return plan.set_cell(Cell(cell, plan.cell().periodic())); })
        .def("set_parameters", [](Plan& plan, nb::handle parameters) { plan.set_parameters(from_python(parameters)); })
        .def("set_exclusions", [](Plan& plan, const Pairs& pairs,
                                  const PairValues& scales) { plan.set_exclusions(to_exclusions(pairs, scales)); })
        .def(
            "set_lennard_jones",
            [](Plan& plan, const std::optional<LennardJonesArrays>& arrays) {
                call_without_gil([&] { plan.set_lennard_jones(to_lennard_jones(arrays)); });
            },
            "lennard_jones"_a.none())
        .def("reset_neighbour_lists", &Plan::reset_neighbour_lists, nb::call_guard<nb::gil_scoped_release>())
        .def("cell", [](const Plan& plan) { return plan.cell().vectors(); })
        .def("parameters", [](const Plan& plan) { return to_python(plan.parameters()); })
        .def("device", [](const Plan& plan) { return to_string(plan.device()); })
        .def("precision", [](const Plan& plan) { return plan.precision() == Precision::Single ? "single" : "double"; });
}

}  // namespace ewaldine::python
