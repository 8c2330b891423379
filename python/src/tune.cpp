#include "parameters.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;

nb::dict run_tune(const Input& positions, const Charges& charges, const Matrix& cell, const Periodic& periodic,
                  const Setup& setup, double tolerance, std::optional<double> cutoff, std::optional<double> alpha,
                  const std::optional<std::string>& split, double strain, int smoothness, double seconds,
                  const std::string& interaction, std::optional<double> thickness) {
    const AtomViews atoms(positions, charges);
    const TuneOptions options{tolerance, cutoff,     alpha,   to_optional_split(split),
                              strain,    smoothness, seconds, to_interaction(interaction),
                              thickness};
    return to_python(call_without_gil([&] { return tune(atoms.get(), Cell(cell, periodic), setup.get(), options); }));
}

nb::dict run_match(const Input& positions, const Charges& charges, const Matrix& cell, nb::handle rival,
                   const Setup& setup, double strain) {
    const AtomViews atoms(positions, charges);
    const Parameters converted = from_python(rival);
    return to_python(
        call_without_gil([&] { return match_accuracy(atoms.get(), Cell(cell), converted, setup.get(), strain); }));
}

nb::tuple run_timing(const Input& positions, const Charges& charges, const Matrix& cell, nb::handle parameters,
                     const Setup& setup, unsigned terms, bool energy_and_virial, bool new_cell, double step_length,
                     double seconds, int sorts, bool graph) {
    const AtomViews atoms(positions, charges);
    const Parameters converted = from_python(parameters);
    const TimingOptions options{Terms{terms}, energy_and_virial, new_cell, step_length, seconds, sorts, graph};
    const Timing timing = call_without_gil(
        [&] { return time_step(atoms.get(), cell_for(cell, converted), converted, setup.get(), options); });
    return nb::make_tuple(timing.seconds, timing.steps, to_python(timing.statistics));
}

}  // namespace

void bind_tune(nb::module_& module) {
    module.def("tune", run_tune, "positions"_a, "charges"_a, "cell"_a, "periodic"_a, "setup"_a, "tolerance"_a,
               "cutoff"_a.none(), "alpha"_a.none(), "split"_a.none(), "strain"_a, "smoothness"_a, "seconds"_a,
               "interaction"_a, "thickness"_a.none());
    module.def("match_accuracy", run_match);
    module.def("time_step", run_timing);
}

}  // namespace ewaldine::python
