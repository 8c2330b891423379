#include "parameters.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;

void create_lennard_jones(LennardJonesArrays* arrays, const DenseArray<double>& sigma,
                          const DenseArray<double>& epsilon, int mixing, const DenseArray<std::int32_t>& types,
                          const DenseArray<double>& c6, const DenseArray<double>& c12, double cutoff, int modifier,
                          double switch_distance, int long_range, nb::handle mesh_parameters, const Pairs& listed_pairs,
                          const PairValues& listed_c6, const PairValues& listed_c12) {
    LennardJones options{.mixing = Mixing{mixing},
                         .cutoff = cutoff,
                         .modifier = Modifier{modifier},
                         .switch_distance = switch_distance,
                         .long_range = LongRange{long_range}};
    if (!mesh_parameters.is_none()) options.mesh_parameters = from_python(mesh_parameters);
    std::vector<ListedPair> listed(listed_pairs.shape(0));
    for (std::size_t k = 0; k < listed.size(); ++k)
        listed[k] = {listed_pairs(k, 0), listed_pairs(k, 1), listed_c6(k), listed_c12(k)};
    new (arrays) LennardJonesArrays{options, sigma, epsilon, types, c6, c12, std::move(listed)};
}

}  // namespace

std::optional<LennardJones> to_lennard_jones(const std::optional<LennardJonesArrays>& arrays) {
    if (!arrays) return std::nullopt;
    const auto to_span = [](const auto& array) { return std::span(array.data(), array.size()); };
    LennardJones term = arrays->options;
    term.sigma = to_span(arrays->sigma);
    term.epsilon = to_span(arrays->epsilon);
    term.types = to_span(arrays->types);
    term.c6 = to_span(arrays->c6);
    term.c12 = to_span(arrays->c12);
    term.listed_pairs = arrays->listed_pairs;
    return term;
}

void bind_lennard_jones(nb::module_& module) {
    nb::class_<LennardJonesArrays>(module, "LennardJones")
        .def("__init__", create_lennard_jones, "sigma"_a, "epsilon"_a, "mixing"_a, "types"_a, "c6"_a, "c12"_a,
             "cutoff"_a, "modifier"_a, "switch_distance"_a, "long_range"_a, "mesh_parameters"_a.none(),
             "listed_pairs"_a, "listed_c6"_a, "listed_c12"_a);
}

}  // namespace ewaldine::python
