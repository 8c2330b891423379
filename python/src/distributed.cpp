#include "parameters.hpp"

namespace ewaldine::python {
namespace {

/// Calls the Python object that passes the messages. Its errors become a status.
template <class Action>
int call_back(void* context, const Action& action) noexcept {
    const nb::gil_scoped_acquire gil;
    try {
        action(nb::handle(static_cast<PyObject*>(context)));
        return 0;
    } catch (const std::exception&) {
        return 1;
    }
}

void create_ranks(Ranks* ranks, const nb::object& messenger, int rank, int size, bool cuda_aware) {
    new (ranks) Ranks(
        {messenger.inc_ref().ptr(), rank, size, cuda_aware ? 1 : 0, 0,
         [](void* context, int sends, int peer, int tag, void* data, int bytes, std::uint64_t* ticket) {
             return call_back(context, [&](nb::handle messenger_object) {
                 *ticket = nb::cast<std::uint64_t>(
                     messenger_object.attr("start")(sends, peer, tag, std::bit_cast<std::uintptr_t>(data), bytes));
             });
         },
         [](void* context, std::uint64_t ticket, int blocks, int* done) {
             return call_back(context, [&](nb::handle messenger_object) {
                 *done = nb::cast<bool>(messenger_object.attr("finish")(ticket, blocks)) ? 1 : 0;
             });
         },
         [](void* context) { call_back(context, [](nb::handle messenger_object) { messenger_object.dec_ref(); }); }});
}

void create_distributed_plan(DistributedPlan* plan, const Ranks& ranks, const Matrix& cell, const Periodic& periodic,
                             nb::handle parameters, const Setup& setup, int layout, int transport) {
    const auto arguments = ranks.together([&] { return std::pair(Cell(cell, periodic), from_python(parameters)); });
    call_without_gil([&] {
        new (plan) DistributedPlan(ranks, arguments.first, arguments.second, setup.get(),
                                   {Layout{layout}, TransportKind{transport}});
    });
}

/// Returns the result, and whether the plan refined its parameters.
nb::tuple compute(DistributedPlan& plan, const Input& positions, const Charges& charges, const OutputArrays& outputs,
                  bool accumulate, bool energy, bool virial, unsigned terms, const std::vector<double>& weights) {
    const AtomViews atoms(positions, charges);
    const Request request = to_request(outputs, accumulate, energy, virial, terms, weights);
    const Parameters previous = plan.parameters();
    const Result result = call_without_gil([&] { return plan.compute(atoms.get(), request); });
    return nb::make_tuple(to_python(result), plan.parameters() != previous);
}

}  // namespace

void bind_distributed(nb::module_& module) {
    nb::class_<Ranks>(module, "Ranks")
        .def("__init__", create_ranks)
        .def("fail", [](const Ranks& ranks, const std::string& message) {
            ranks.fail(Error(ErrorCode::InvalidInput, message));
        });
    nb::class_<DistributedPlan>(module, "DistributedPlan")
        .def("__init__", create_distributed_plan)
        .def("compute", compute)
        .def("set_cell",
             [](DistributedPlan& plan, const Ranks& ranks, const Matrix& cell) {
                 return plan.set_cell(ranks.together([&] { return Cell(cell, plan.cell().periodic()); }));
             })
        .def("set_parameters",
             [](DistributedPlan& plan, nb::handle parameters) { plan.set_parameters(from_python(parameters)); })
        .def("cell", [](const DistributedPlan& plan) { return plan.cell().vectors(); })
        .def("parameters", [](const DistributedPlan& plan) { return to_python(plan.parameters()); })
        .def("choices",
             [](const DistributedPlan& plan) {
                 return std::array{static_cast<int>(plan.layout()), static_cast<int>(plan.transport())};
             })
        .def("traffic", [](const DistributedPlan& plan) {
            const auto [bytes, messages, grid_bytes] = plan.traffic();
            return std::array{bytes, messages, grid_bytes};
        });
}

}  // namespace ewaldine::python
