#include "c_api/convert.hpp"

#include <bit>
#include <cstring>

namespace ewaldine::c_api {

namespace {

using c_api::from_c;

Matrix to_matrix(const double* rows) {
    Matrix matrix{};
    std::memcpy(&matrix, rows, sizeof matrix);
    return matrix;
}

/// Validates an enum of two values, since C accepts any integer, and returns whether it is `second`.
template <class Enum>
bool decode_binary_enum(Enum value, Enum first, Enum second, const char* name) {
    require(value == first || value == second, name, " must be ", static_cast<int>(first), " or ",
            static_cast<int>(second), ", not ", static_cast<int>(value));
    return value == second;
}

SplitKind from_c(ewaldine_split_kind kind) {
    return decode_binary_enum(kind, EWALDINE_SPLIT_ERFC, EWALDINE_SPLIT_PROLATE, "split") ? SplitKind::Prolate
                                                                                          : SplitKind::Erfc;
}

WindowKind from_c(ewaldine_window_kind kind) {
    return decode_binary_enum(kind, EWALDINE_WINDOW_BSPLINE, EWALDINE_WINDOW_PROLATE, "window") ? WindowKind::Prolate
                                                                                                : WindowKind::BSpline;
}

Interaction from_c(ewaldine_interaction interaction) {
    return decode_binary_enum(interaction, EWALDINE_COULOMB, EWALDINE_DISPERSION, "interaction")
               ? Interaction::Dispersion
               : Interaction::Coulomb;
}

/// Returns the axis index, or -1 for a periodic cell.
int from_c(ewaldine_open_axis open_axis) {
    const int axis = static_cast<int>(open_axis) - 1;
    require(axis >= -1 && axis < 3, "open_axis must be from 0 to 3, not ", axis + 1);
    return axis;
}

Cell make_cell(const double* cell, int axis) {
    return Cell(to_matrix(&require_non_null(cell, "cell")), {axis != 0, axis != 1, axis != 2});
}

/// Converts the fields that ChooseOptions and TuneOptions share.
template <class Options, class COptions>
Options convert_shared_options(Options result, const COptions& options) {
    if (options.tolerance != 0) result.tolerance = options.tolerance;
    if (options.cutoff != 0) result.cutoff = options.cutoff;
    if (options.alpha != 0) result.alpha = options.alpha;
    if (options.split != 0) result.split = from_c(options.split);
    if (options.thickness != 0) result.thickness = options.thickness;
    result.interaction = from_c(options.interaction);
    return result;
}

/// Throws if `data` is null and `count` is not zero.
template <class T>
std::span<const T> to_span(const T* data, std::size_t count, const char* name) {
    require(count == 0 || data != nullptr, name, " is null, but its count is ", count);
    return {data, count};
}

}  // namespace

Device from_c(const ewaldine_device& device) {
    return decode_binary_enum(device.kind, EWALDINE_CPU, EWALDINE_CUDA, "device.kind") ? Device::cuda(device.index)
                                                                                       : Device::cpu();
}

View to_view(const ewaldine_array& array, std::size_t count, int components) {
    const std::ptrdiff_t component_stride = array.component_stride != 0 ? array.component_stride : 1;
    const std::ptrdiff_t dense_stride = component_stride == 1 || component_stride == -1 ? components : 1;
    return {const_cast<void*>(array.data),
            count,
            array.stride != 0 ? array.stride : dense_stride,
            component_stride,
            from_c(array.precision),
            from_c(array.device)};
}

Precision from_c(ewaldine_precision precision) {
    return decode_binary_enum(precision, EWALDINE_DOUBLE, EWALDINE_SINGLE, "precision") ? Precision::Single
                                                                                        : Precision::Double;
}

GridKind from_c(ewaldine_grid_kind kind) {
    return decode_binary_enum(kind, EWALDINE_GRID_REAL, EWALDINE_GRID_FOURIER, "the grid's kind") ? GridKind::Fourier
                                                                                                  : GridKind::Real;
}

GridView from_c(const ewaldine_grid* grid) {
    const auto& [data, kind, shape, strides, precision, device] = require_non_null(grid, "grid");
    return {data, from_c(kind), std::to_array(shape), std::to_array(strides), from_c(precision), from_c(device)};
}

Cell to_cell(const double* cell, ewaldine_open_axis open_axis) { return make_cell(cell, from_c(open_axis)); }

Cell to_cell(const double* cell, const Parameters& parameters) {
    return make_cell(cell, parameters.slab ? parameters.slab->axis : -1);
}

Atoms from_c(const ewaldine_atoms* atoms, std::vector<ConstView>& states) {
    const auto& [count, positions, charges, sets, state_count] = require_non_null(atoms, "atoms");
    require(state_count == 0 || sets != nullptr, "atoms.states is null, but state_count = ", state_count);
    check_count(state_count, kMaxStates, "charge states");
    states.clear();
    for (const ewaldine_array& set : std::span(sets, state_count)) states.push_back(to_view(set, count, 1));
    return {to_view(positions, count, 3), to_view(charges, count, 1), states};
}

Parameters from_c(const ewaldine_parameters* parameters) {
    const ewaldine_parameters& p = require_non_null(parameters, "parameters");
    Parameters result{{from_c(p.split), p.cutoff, p.alpha, p.bandwidth, from_c(p.interaction)},
                      {from_c(p.window), p.order, p.smoothness, p.shape},
                      {p.grid[0], p.grid[1], p.grid[2]}};
    if (const int axis = from_c(p.open_axis); axis >= 0) result.slab = {axis, p.thickness, p.height};
    if (p.skin != 0) result.skin = p.skin < 0 ? 0 : p.skin;
    const auto& [tolerance, cell, volume, atom_spacing, crowding, kurtosis, margin, potential, force, strain, measured,
                 fingerprint] = p.promise;
    if (tolerance != 0) {
        result.promise = {tolerance, to_matrix(cell), volume, atom_spacing, crowding,      kurtosis,
                          margin,    potential,       force,  strain,       measured != 0, fingerprint};
    }
    return result;
}

ChooseOptions from_c(const ewaldine_choose_options& options, OptionStorage& storage) {
    storage.exclusions = from_c(options.exclusions, options.exclusion_count);
    return convert_shared_options(ChooseOptions{.device = from_c(options.device),
                                                .precision = from_c(options.precision),
                                                .exclusions = storage.exclusions,
                                                .threads = options.threads},
                                  options);
}

TuneOptions from_c(const ewaldine_tune_options& options) {
    TuneOptions result = convert_shared_options(TuneOptions{}, options);
    if (options.strain != 0) result.strain = options.strain < 0 ? 0 : options.strain;
    if (options.smoothness != 0) result.smoothness = options.smoothness;
    if (options.seconds != 0) result.seconds = options.seconds;
    return result;
}

PlanOptions from_c(const ewaldine_plan_options& options, OptionStorage& storage) {
    storage.exclusions = from_c(options.exclusions, options.exclusion_count);
    return {.device = from_c(options.device),
            .precision = from_c(options.precision),
            .exclusions = storage.exclusions,
            .coulomb_constant = options.coulomb_constant != 0 ? options.coulomb_constant : kCoulombConstant,
            .threads = options.threads,
            .stream = options.stream,
            .mixed = options.mixed != 0,
            .time_stages = options.time_stages != 0,
            .thread_pool = {options.start_threads, options.finish_threads, options.thread_pool},
            .shares_device = options.shares_device != 0,
            .monitor_accuracy = options.skip_accuracy_checks == 0,
            .lennard_jones = from_c(options.lennard_jones, storage)};
}

std::optional<LennardJones> from_c(const ewaldine_lennard_jones* lennard_jones, OptionStorage& storage) {
    if (lennard_jones == nullptr) return std::nullopt;
    const ewaldine_lennard_jones& term = *lennard_jones;
    check_count(term.type_count, kMaxLennardJonesTypes, "Lennard-Jones types");
    check_count(term.listed_pair_count, kMaxExclusions, "listed pairs");
    storage.listed_pairs.clear();
    for (const auto& [i, j, c6, c12] : to_span(term.listed_pairs, term.listed_pair_count, "lennard_jones.listed_pairs"))
        storage.listed_pairs.push_back({i, j, c6, c12});

    LennardJones result{.mixing = static_cast<Mixing>(term.mixing),
                        .cutoff = term.cutoff,
                        .modifier = static_cast<Modifier>(term.modifier),
                        .switch_distance = term.switch_distance,
                        .long_range = static_cast<LongRange>(term.long_range),
                        .listed_pairs = storage.listed_pairs};
    const bool has_table = term.types != nullptr || term.c6 != nullptr || term.c12 != nullptr;
    if (has_table) {
        result.types = to_span(term.types, term.atom_count, "lennard_jones.types");
        result.c6 = to_span(term.c6, term.type_count * term.type_count, "lennard_jones.c6");
        result.c12 = to_span(term.c12, term.type_count * term.type_count, "lennard_jones.c12");
    }
    if (!has_table || term.sigma != nullptr || term.epsilon != nullptr) {
        result.sigma = to_span(term.sigma, term.atom_count, "lennard_jones.sigma");
        result.epsilon = to_span(term.epsilon, term.atom_count, "lennard_jones.epsilon");
    }
    if (term.mesh_parameters != nullptr) result.mesh_parameters = from_c(term.mesh_parameters);
    return result;
}

Request from_c(const ewaldine_request& request, std::size_t atoms, std::size_t states) {
    require(states == 0 || request.weights != nullptr, "request.weights is null, but state_count = ", states);
    const std::array shape = std::to_array(request.potential_grid_shape);
    const std::size_t probes = request.probe_count;
    return {
        .forces = to_view(request.forces, atoms, 3),
        .potentials = to_view(request.potentials, atoms, 1),
        .accumulate = request.accumulate != 0,
        .energy = request.skip_energy == 0,
        .virial = request.virial != 0,
        .terms = request.terms != 0 ? Terms{request.terms} : Terms::All,
        .device_result = reinterpret_cast<Result*>(request.device_result),
        .device_cell = to_view(request.device_cell, 3, 3),
        .signals = {request.positions_ready, request.forces_ready, request.callback, request.callback_data},
        .states = {{request.weights, states},
                   to_view(request.state_energies, states, 1),
                   request.same_atoms_differ != 0},
        .probes = {to_view(request.probes, probes, 3), to_view(request.probe_potentials, probes, 1),
                   to_view(request.probe_fields, probes, 3)},
        .potential_grid = {shape, to_view(request.potential_grid, std::size_t{1} * shape[0] * shape[1] * shape[2], 1),
                           std::to_array(request.potential_grid_origin), to_matrix(request.potential_grid_vectors)},
        .atom_energies = to_view(request.atom_energies, atoms, 1),
        .atom_virials = to_view(request.atom_virials, atoms, 9),
        .may_block = request.may_block != 0};
}

std::vector<Exclusion> from_c(const ewaldine_exclusion* exclusions, std::size_t count) {
    const std::span given = to_span(exclusions, count, "exclusions");
    check_count(count, kMaxExclusions, "exclusions");
    std::vector<Exclusion> result;
    result.reserve(count);
    for (const auto& [i, j, scale] : given) result.push_back({i, j, scale});
    return result;
}

ewaldine_parameters to_c(const Parameters& parameters) {
    const auto& [split, window, grid, optional_promise, slab, skin] = parameters;
    const Promise promise = optional_promise.value_or(Promise{});
    ewaldine_parameters result{split.kind == SplitKind::Erfc ? EWALDINE_SPLIT_ERFC : EWALDINE_SPLIT_PROLATE,
                               split.cutoff,
                               split.alpha,
                               split.bandwidth,
                               window.kind == WindowKind::BSpline ? EWALDINE_WINDOW_BSPLINE : EWALDINE_WINDOW_PROLATE,
                               window.order,
                               window.smoothness,
                               window.shape,
                               {grid[0], grid[1], grid[2]},
                               {promise.tolerance,
                                {},
                                promise.volume,
                                promise.atom_spacing,
                                promise.crowding,
                                promise.kurtosis,
                                promise.margin,
                                promise.potential,
                                promise.force,
                                promise.strain,
                                promise.measured ? 1 : 0,
                                promise.fingerprint},
                               split.interaction == Interaction::Coulomb ? EWALDINE_COULOMB : EWALDINE_DISPERSION,
                               static_cast<ewaldine_open_axis>(slab ? slab->axis + 1 : 0),
                               slab ? slab->thickness : 0,
                               slab ? slab->height : 0,
                               skin == 0 ? -1 : skin.value_or(0)};
    std::memcpy(result.promise.cell, &promise.cell, sizeof promise.cell);
    return result;
}

ewaldine_result to_c(const Result& result) { return std::bit_cast<ewaldine_result>(result); }

ewaldine_grid to_c(const GridView& grid) {
    const auto& [data, kind, shape, strides, precision, device] = grid;
    return {data,
            kind == GridKind::Real ? EWALDINE_GRID_REAL : EWALDINE_GRID_FOURIER,
            {shape[0], shape[1], shape[2]},
            {strides[0], strides[1]},
            precision == Precision::Single ? EWALDINE_SINGLE : EWALDINE_DOUBLE,
            {device.kind == DeviceKind::Cpu ? EWALDINE_CPU : EWALDINE_CUDA, device.index}};
}

ewaldine_status to_c(ErrorCode code) {
    switch (code) {
        case ErrorCode::InvalidInput:
            return EWALDINE_INVALID_INPUT;
        case ErrorCode::LimitExceeded:
            return EWALDINE_LIMIT_EXCEEDED;
        case ErrorCode::OutOfMemory:
            return EWALDINE_OUT_OF_MEMORY;
        case ErrorCode::NoDevice:
            return EWALDINE_NO_DEVICE;
        case ErrorCode::DeviceFailure:
            return EWALDINE_DEVICE_FAILURE;
        case ErrorCode::Communication:
            return EWALDINE_COMMUNICATION_FAILURE;
    }
    return EWALDINE_INTERNAL_ERROR;
}

}  // namespace ewaldine::c_api
