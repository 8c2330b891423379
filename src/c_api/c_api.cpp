#include <algorithm>
#include <array>
#include <cstdio>
#include <new>

#include "c_api/exceptions.hpp"
#include "math/split.hpp"

struct ewaldine_plan {
    ewaldine::Plan plan;
    std::vector<ewaldine::ConstView> states{};  ///< Reused between calls to avoid allocation.
    int staged_state = 0;
    double staged_weight = 1;
};

using namespace ewaldine;
using namespace ewaldine::c_api;

namespace {

template <class Handle>
auto& unwrap(Handle* handle) {
    return require_non_null(handle, "plan").plan;
}

Atoms convert_atoms(ewaldine_plan* plan, const ewaldine_atoms* atoms) {
    return from_c(atoms, require_non_null(plan, "plan").states);
}

Stages get_stages(ewaldine_plan* handle) {
    Plan& plan = unwrap(handle);
    return Stages(plan, handle->staged_state);
}

}  // namespace

const char* ewaldine_version() { return version(); }

ewaldine_status ewaldine_spme_parameters(double alpha, double cutoff, const int grid[3], int order,
                                         ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        require_non_null(grid, "grid");
        require_non_null(parameters, "parameters") =
            to_c(Parameters::spme({alpha, cutoff, {grid[0], grid[1], grid[2]}, order}));
    });
}

ewaldine_status ewaldine_choose_parameters(const ewaldine_atoms* atoms, const double cell[9],
                                           const ewaldine_choose_options* options, ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        const ewaldine_choose_options c_options = get_or_default(options);
        std::vector<ConstView> states;
        OptionStorage storage;
        require_non_null(parameters, "parameters") = to_c(
            choose_parameters(from_c(atoms, states), to_cell(cell, c_options.open_axis), from_c(c_options, storage)));
    });
}

ewaldine_status ewaldine_tune(const ewaldine_atoms* atoms, const double cell[9],
                              const ewaldine_plan_options* plan_options, const ewaldine_tune_options* options,
                              ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        ewaldine_parameters& tuned = require_non_null(parameters, "parameters");
        OptionStorage storage;
        std::vector<ConstView> states;
        tuned = to_c(tune(from_c(atoms, states), to_cell(cell, get_or_default(options).open_axis),
                          from_c(get_or_default(plan_options), storage), from_c(get_or_default(options))));
    });
}

ewaldine_status ewaldine_match_accuracy(const ewaldine_atoms* atoms, const double cell[9],
                                        const ewaldine_parameters* rival, const ewaldine_plan_options* plan_options,
                                        double strain, ewaldine_parameters* parameters) {
    return translate_exceptions([&] {
        ewaldine_parameters& matched = require_non_null(parameters, "parameters");
        OptionStorage storage;
        std::vector<ConstView> states;
        matched = to_c(match_accuracy(from_c(atoms, states), to_cell(cell, EWALDINE_PERIODIC), from_c(rival),
                                      from_c(get_or_default(plan_options), storage), strain));
    });
}

ewaldine_status ewaldine_describe_parameters(const ewaldine_parameters* parameters, char* text, size_t size) {
    return translate_exceptions(
        [&] { std::snprintf(&require_non_null(text, "text"), size, "%s", to_string(from_c(parameters)).c_str()); });
}

ewaldine_status ewaldine_pair_polynomial(const ewaldine_parameters* parameters, ewaldine_precision precision,
                                         ewaldine_polynomial* polynomial) {
    static_assert(EWALDINE_MAX_PAIR_TERMS == kMaxPairTerms);
    return translate_exceptions([&] {
        const auto [reach, potential, force] = pair_polynomial(from_c(parameters).split, from_c(precision));
        require_non_null(polynomial, "polynomial") = {reach, static_cast<int>(potential.size()), {}, {}};
        std::ranges::copy(potential, polynomial->potential);
        std::ranges::copy(force, polynomial->force);
    });
}

ewaldine_status ewaldine_plan_create(const double cell[9], const ewaldine_parameters* parameters,
                                     const ewaldine_plan_options* options, ewaldine_plan** plan) {
    return translate_exceptions([&] {
        require_non_null(plan, "the output pointer plan") = nullptr;
        OptionStorage storage;
        const PlanOptions converted = from_c(get_or_default(options), storage);
        const Parameters initial = from_c(parameters);
        *plan = new ewaldine_plan{Plan(to_cell(cell, initial), initial, converted)};
    });
}

void ewaldine_plan_destroy(ewaldine_plan* plan) { delete plan; }

ewaldine_status ewaldine_plan_compute(ewaldine_plan* plan, const ewaldine_atoms* atoms, const ewaldine_request* request,
                                      ewaldine_result* result) {
    return translate_exceptions([&] {
        const Atoms converted = convert_atoms(plan, atoms);
        const Result computed =
            unwrap(plan).compute(converted, from_c(get_or_default(request), atoms->count, atoms->state_count));
        if (result != nullptr) *result = to_c(computed);
    });
}

ewaldine_status ewaldine_plan_enqueue(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                      const ewaldine_request* request) {
    return translate_exceptions([&] {
        const Atoms converted = convert_atoms(plan, atoms);
        unwrap(plan).enqueue(converted, from_c(get_or_default(request), atoms->count, atoms->state_count));
    });
}

ewaldine_status ewaldine_plan_wait(ewaldine_plan* plan, ewaldine_result* result) {
    return translate_exceptions([&] {
        const Result computed = unwrap(plan).wait();
        if (result != nullptr) *result = to_c(computed);
    });
}

ewaldine_status ewaldine_plan_ready(const ewaldine_plan* plan, int* ready) {
    return translate_exceptions(
        [&] { require_non_null(ready, "the output pointer ready") = unwrap(plan).ready() ? 1 : 0; });
}

ewaldine_status ewaldine_plan_statistics(const ewaldine_plan* plan, ewaldine_statistics* statistics) {
    return translate_exceptions([&] {
        const auto [seconds, sorts, bytes, estimated_error, list_builds, lennard_jones_list_builds] =
            unwrap(plan).statistics();
        require_non_null(statistics, "statistics") = {
            seconds.atoms, seconds.pairs,   seconds.spread,        seconds.convolve, seconds.gather,           sorts,
            bytes,         estimated_error, seconds.lennard_jones, list_builds,      lennard_jones_list_builds};
    });
}

ewaldine_status ewaldine_plan_set_cell(ewaldine_plan* plan, const double cell[9], int* regridded) {
    return translate_exceptions([&] {
        const bool changed = unwrap(plan).set_cell(to_cell(cell, unwrap(plan).parameters()));
        if (regridded != nullptr) *regridded = changed ? 1 : 0;
    });
}

ewaldine_status ewaldine_plan_set_parameters(ewaldine_plan* plan, const ewaldine_parameters* parameters) {
    return translate_exceptions([&] { unwrap(plan).set_parameters(from_c(parameters)); });
}

ewaldine_status ewaldine_plan_set_exclusions(ewaldine_plan* plan, const ewaldine_exclusion* exclusions, size_t count) {
    return translate_exceptions([&] { unwrap(plan).set_exclusions(from_c(exclusions, count)); });
}

ewaldine_status ewaldine_plan_set_lennard_jones(ewaldine_plan* plan, const ewaldine_lennard_jones* lennard_jones) {
    return translate_exceptions([&] {
        OptionStorage storage;
        unwrap(plan).set_lennard_jones(from_c(lennard_jones, storage));
    });
}

ewaldine_status ewaldine_plan_reset_neighbour_lists(ewaldine_plan* plan) {
    return translate_exceptions([&] { unwrap(plan).reset_neighbour_lists(); });
}

ewaldine_status ewaldine_plan_set_stream(ewaldine_plan* plan, void* stream) {
    return translate_exceptions([&] { unwrap(plan).set_stream(stream); });
}

ewaldine_status ewaldine_plan_get_parameters(const ewaldine_plan* plan, ewaldine_parameters* parameters) {
    return translate_exceptions([&] { require_non_null(parameters, "parameters") = to_c(unwrap(plan).parameters()); });
}

ewaldine_status ewaldine_plan_estimate_error(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                             ewaldine_errors* errors) {
    return translate_exceptions([&] {
        const auto [force, potential, energy, virial] = unwrap(plan).estimate_error(convert_atoms(plan, atoms));
        require_non_null(errors, "errors") = {force, potential, energy, virial};
    });
}

ewaldine_status ewaldine_plan_check_accuracy(ewaldine_plan* plan, const ewaldine_atoms* atoms, double* error) {
    return translate_exceptions([&] {
        const double remaining = unwrap(plan).check_accuracy(convert_atoms(plan, atoms));
        if (error != nullptr) *error = remaining;
    });
}

ewaldine_status ewaldine_stage_select_state(ewaldine_plan* plan, int charge_state, double weight) {
    return translate_exceptions([&] {
        static_cast<void>(Stages(unwrap(plan), charge_state));
        plan->staged_state = charge_state;
        plan->staged_weight = weight;
    });
}

ewaldine_status ewaldine_stage_window_weights(ewaldine_plan* plan, const ewaldine_atoms* atoms, int* first,
                                              double* weights, double* slopes) {
    return translate_exceptions([&] {
        const WindowWeights result = get_stages(plan).window_weights(convert_atoms(plan, atoms));
        if (first != nullptr) std::ranges::copy(result.first, first);
        if (weights != nullptr) std::ranges::copy(result.weights, weights);
        if (slopes != nullptr) std::ranges::copy(result.slopes, slopes);
    });
}

ewaldine_status ewaldine_stage_spread(ewaldine_plan* plan, const ewaldine_atoms* atoms) {
    return translate_exceptions([&] { get_stages(plan).spread(convert_atoms(plan, atoms)); });
}

ewaldine_status ewaldine_stage_forward_fft(ewaldine_plan* plan) {
    return translate_exceptions([&] { get_stages(plan).forward_fft(); });
}

ewaldine_status ewaldine_stage_solve(ewaldine_plan* plan, int energy, int virial) {
    return translate_exceptions([&] { get_stages(plan).solve(energy != 0, virial != 0); });
}

ewaldine_status ewaldine_stage_inverse_fft(ewaldine_plan* plan) {
    return translate_exceptions([&] { get_stages(plan).inverse_fft(); });
}

ewaldine_status ewaldine_stage_gather(ewaldine_plan* plan, size_t count, const ewaldine_request* request) {
    return translate_exceptions([&] {
        const Request outputs = from_c(require_non_null(request, "request"), count);
        get_stages(plan).gather(outputs.forces, outputs.potentials, outputs.accumulate, plan->staged_weight);
    });
}

ewaldine_status ewaldine_stage_grid(ewaldine_plan* plan, ewaldine_grid_kind kind, ewaldine_grid* grid) {
    return translate_exceptions([&] { require_non_null(grid, "grid") = to_c(get_stages(plan).grid(from_c(kind))); });
}

ewaldine_status ewaldine_stage_read(ewaldine_plan* plan, const ewaldine_grid* target) {
    return translate_exceptions([&] { get_stages(plan).read(from_c(target)); });
}

ewaldine_status ewaldine_stage_write(ewaldine_plan* plan, const ewaldine_grid* source) {
    return translate_exceptions([&] { get_stages(plan).write(from_c(source)); });
}
