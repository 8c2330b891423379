#include "parameters.hpp"

namespace ewaldine::python {

namespace {

using namespace nb::literals;

SplitKind to_split(const std::string& name) {
    if (name == "erfc") return SplitKind::Erfc;
    if (name == "prolate") return SplitKind::Prolate;
    throw Error(ErrorCode::InvalidInput, "the split must be 'erfc' or 'prolate', not '" + name + "'");
}

WindowKind to_window(const std::string& name) {
    if (name == "bspline") return WindowKind::BSpline;
    if (name == "prolate") return WindowKind::Prolate;
    throw Error(ErrorCode::InvalidInput, "the window must be 'bspline' or 'prolate', not '" + name + "'");
}

/// Zero for None.
template <class T>
T field(nb::handle object, const char* name) {
    const nb::object value = object.attr(name);
    T result{};
    if (!value.is_none() && !nb::try_cast(value, result)) {
        throw Error(ErrorCode::InvalidInput, std::string(name) + " cannot be " + nb::repr(value).c_str());
    }
    return result;
}

constexpr std::array<std::pair<const char*, double Promise::*>, 9> kPromiseFields{{
    {"tolerance", &Promise::tolerance},
    {"volume", &Promise::volume},
    {"atom_spacing", &Promise::atom_spacing},
    {"crowding", &Promise::crowding},
    {"kurtosis", &Promise::kurtosis},
    {"margin", &Promise::margin},
    {"potential", &Promise::potential},
    {"force", &Promise::force},
    {"strain", &Promise::strain},
}};

template <class T>
nb::tuple to_tuple(const std::array<T, 3>& values) {
    return nb::make_tuple(values[0], values[1], values[2]);
}

nb::dict choose(const Input& positions, const Charges& charges, const Matrix& cell, const Periodic& periodic,
                const Setup& setup, double tolerance, std::optional<double> cutoff, std::optional<double> alpha,
                const std::optional<std::string>& split, const std::string& interaction,
                std::optional<double> thickness, const std::optional<Input>& probes, const Ranks* ranks) {
    const AtomViews atoms(positions, charges);
    const auto prepare = [&] {
        return std::pair(Cell(cell, periodic),
                         ChooseOptions{tolerance, cutoff, alpha, to_optional_split(split), setup.options.device,
                                       setup.options.precision, to_interaction(interaction), setup.exclusions,
                                       thickness, to_view(probes), setup.options.threads});
    };
    const auto arguments = ranks != nullptr ? ranks->together(prepare) : prepare();
    return to_python(call_without_gil([&] {
        return ranks != nullptr ? choose_parameters(*ranks, atoms.get(), arguments.first, arguments.second)
                                : choose_parameters(atoms.get(), arguments.first, arguments.second);
    }));
}

}  // namespace

Interaction to_interaction(const std::string& name) {
    if (name == "coulomb") return Interaction::Coulomb;
    if (name == "dispersion") return Interaction::Dispersion;
    throw Error(ErrorCode::InvalidInput, "the interaction must be 'coulomb' or 'dispersion', not '" + name + "'");
}

Cell cell_for(const Matrix& vectors, const Parameters& parameters) {
    const int axis = parameters.slab ? parameters.slab->axis : -1;
    return Cell(vectors, {axis != 0, axis != 1, axis != 2});
}

std::optional<SplitKind> to_optional_split(const std::optional<std::string>& name) {
    return name ? std::optional(to_split(*name)) : std::nullopt;
}

Parameters from_python(nb::handle parameters) {
    Parameters result{{to_split(field<std::string>(parameters, "split")), field<double>(parameters, "cutoff"),
                       field<double>(parameters, "alpha"), field<double>(parameters, "bandwidth"),
                       to_interaction(field<std::string>(parameters, "interaction"))},
                      {to_window(field<std::string>(parameters, "window")), field<int>(parameters, "order"),
                       field<int>(parameters, "smoothness"), field<double>(parameters, "shape")},
                      field<std::array<int, 3>>(parameters, "grid")};
    if (const auto axis = field<std::optional<int>>(parameters, "open_axis"))
        result.slab = {*axis, field<double>(parameters, "thickness"), field<double>(parameters, "height")};
    result.skin = field<std::optional<double>>(parameters, "skin");
    if (const nb::object promise = parameters.attr("promise"); !promise.is_none()) {
        result.promise = Promise{.cell = field<Matrix>(promise, "cell"),
                                 .measured = field<bool>(promise, "measured"),
                                 .fingerprint = field<std::uint32_t>(promise, "fingerprint")};
        for (const auto& [name, member] : kPromiseFields) *result.promise.*member = field<double>(promise, name);
    }
    return result;
}

nb::dict to_python(const Parameters& parameters) {
    const auto& [split, window, grid, promise, slab, skin] = parameters;
    nb::dict fields;
    fields["split"] = split.kind == SplitKind::Erfc ? "erfc" : "prolate";
    fields["cutoff"] = split.cutoff;
    fields["window"] = window.kind == WindowKind::BSpline ? "bspline" : "prolate";
    fields["order"] = window.order;
    fields["grid"] = to_tuple(grid);
    if (split.kind == SplitKind::Erfc) {
        fields["alpha"] = split.alpha;
    } else {
        fields["bandwidth"] = split.bandwidth;
    }
    if (window.kind == WindowKind::Prolate) {
        fields["smoothness"] = window.smoothness;
        fields["shape"] = window.shape;
    }
    if (split.interaction == Interaction::Dispersion) fields["interaction"] = "dispersion";
    if (slab) {
        fields["open_axis"] = slab->axis;
        fields["thickness"] = slab->thickness;
        fields["height"] = slab->height;
    }
    if (skin) fields["skin"] = *skin;
    if (promise) {
        nb::dict promise_fields;
        promise_fields["cell"] =
            nb::make_tuple(to_tuple(promise->cell[0]), to_tuple(promise->cell[1]), to_tuple(promise->cell[2]));
        for (const auto& [name, member] : kPromiseFields) promise_fields[name] = *promise.*member;
        promise_fields["measured"] = promise->measured;
        promise_fields["fingerprint"] = promise->fingerprint;
        fields["promise"] = promise_fields;
    }
    return fields;
}

void bind_parameters(nb::module_& module) {
    module.def("validate", [](nb::handle parameters) { from_python(parameters).validate(); });
    module.def("describe", [](nb::handle parameters) { return to_string(from_python(parameters)); });
    module.def("pair_polynomial", [](nb::handle parameters, const std::string& precision) {
        const auto [reach, potential, force] = pair_polynomial(from_python(parameters).split, to_precision(precision));
        return nb::make_tuple(reach, potential, force);
    });
    module.def("choose_parameters", choose, "positions"_a, "charges"_a, "cell"_a, "periodic"_a, "setup"_a,
               "tolerance"_a, "cutoff"_a.none(), "alpha"_a.none(), "split"_a.none(), "interaction"_a,
               "thickness"_a.none(), "probes"_a.none(), "ranks"_a.none() = nb::none());
}

}  // namespace ewaldine::python
