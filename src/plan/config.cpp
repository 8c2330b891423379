#include "plan/config.hpp"

#include <limits>

#include "parameters/choose.hpp"
#include "parameters/cost_model.hpp"
#include "parameters/rounding.hpp"
#include "parameters/slab.hpp"
#include "plan/array_checks.hpp"
#include "plan/devices.hpp"

namespace ewaldine {
namespace {

void check_device(const char* name, const ConstView& view, const Device& device) {
    if (view.data == nullptr || view.device.kind == DeviceKind::Cpu || view.device == device) return;
    fail(ErrorCode::InvalidInput, "the ", name, " are on ", to_string(view.device),
         ", where the plan cannot reach them");
}

void check_outputs(const ComputeArgs& args, const Device& device) {
    const auto [nx, ny, nz] = args.potential_grid.shape;
    const double grid_points = 1.0 * nx * ny * nz;
    if (args.potential_grid.values.data != nullptr) {
        require(nx > 0 && ny > 0 && nz > 0,
                "the potential grid needs at least one point on each axis, but potential_grid.shape is ", nx, " x ", ny,
                " x ", nz);
        if (grid_points > kMaxGridPoints)
            fail(ErrorCode::LimitExceeded, "the potential grid has ", grid_points, " points, and the limit is 2^30");
        const auto usable = [&](const Vector& r) {
            return is_usable_position(args.grid_lattice.fractional(scaled(r, 4)));
        };
        require(usable(args.potential_grid.origin) && std::ranges::all_of(args.potential_grid.vectors, usable),
                "the potential grid's origin or vectors are not finite, or are far too long");
        require(has(args.terms, Terms::Mesh), "the potential grid needs the mesh term");
        require(args.device_cell.vectors.data == nullptr, "the potential grid cannot use a device cell; use set_cell");
    }
    for_each_output(args, [&](const OutputInfo& info, const View& view) {
        if (view.data == nullptr) return;
        const auto [count, owners] =
            info.per_atom                        ? std::pair<std::size_t, const char*>(args.count, " atoms")
            : info.id == OutputId::StateEnergies ? std::pair(args.atoms.states.size(), " states")
            : info.id == OutputId::GridValues
                ? std::pair(static_cast<std::size_t>(grid_points), " points in the potential grid")
                : std::pair(args.probes.positions.count, " probes");
        require(view.count == count, "there are ", count, owners, " but room for ", view.count, " ", info.name);
        check_device(info.name, view, device);
    });
}

void check_inputs(const ComputeArgs& args, const Device& device) {
    check_device("positions", args.atoms.positions, device);
    for (const ConstView& charges : get_charge_sets(args.atoms)) check_device("charges", charges, device);
    check_device("probes", args.probes.positions, device);
    validate_probes(args.probes.positions);
    require(args.states.weights.size() == args.atoms.states.size(), "there are ", args.atoms.states.size(),
            " charge states but ", args.states.weights.size(), " weights");
    for (const double weight : args.states.weights)
        require(std::isfinite(weight), "a charge state's weight is not finite: weights contains ", weight);
}

void check_aliasing(const ComputeArgs& args) {
    AliasChecker checker;
    for_each_output(args, [&](const OutputInfo& info, const View& view) {
        checker.add_output({info.name, view, info.components});
    });
    checker.add_output(
        {"values of device_result", scalars(reinterpret_cast<double*>(args.device_result), args.get_result_size())});
    checker.check_input({"positions", args.atoms.positions, 3});
    for (const ConstView& charges : get_charge_sets(args.atoms)) checker.check_input({"charges", charges});
    checker.check_input({"probes", args.probes.positions, 3});
    checker.check_input({"vectors of device_cell", args.device_cell.vectors, 3});
    checker.check_input({"weights", scalars(args.states.weights.data(), args.states.weights.size())});
}

void check_device_features(const Request& request, const PlanOptions& options) {
    const bool gpu = options.device.kind != DeviceKind::Cpu;
    const ConstView& cell = request.device_cell;
    require(gpu || (request.signals.positions_ready == nullptr && request.signals.forces_ready == nullptr),
            "only a plan on a GPU takes CUDA events: positions_ready and forces_ready must be null");
    require((gpu && !options.mixed) || (request.device_result == nullptr && cell.data == nullptr),
            "only a plan that runs wholly on a GPU takes a device result or a device cell");
    if (cell.data == nullptr) return;
    require(cell.device == options.device && cell.count == 3,
            "the device cell must be three vectors on the plan's device, but device_cell has ", cell.count, " on ",
            to_string(cell.device));
}

CellHistory continue_history(const PlanConfig* previous, const Parameters& requested) {
    if (previous == nullptr || !requested.promise || previous->parameters != requested) return {};
    CellHistory history = previous->history;
    history.add_entry({previous->cell.vectors(), previous->parameters, previous->precision});
    return history;
}

Parameters select_parameters(const CellHistory& history, const Parameters& requested, const Cell& cell,
                             const PlanOptions& options) {
    if (const CellHistory::Entry* entry = history.find_entry(cell.vectors())) return entry->parameters;
    requested.validate();
    if (requested.promise) require_reachable(requested.promise->tolerance, options.precision);
    return adapt(requested, cell, options.device.kind, options.precision);
}

/// Whether the influence function's intermediate values stay within the exponent range of a float. They are the
/// prefactor of ReciprocalMetric, times a window factor of up to 1e9, and powers of (k * length)^2 from -2 to 1.
bool fits_single_precision(const Parameters& parameters, const Cell& cell) {
    const double length = length_scale(parameters.split);
    const double volume = make_periodic_cell(cell, parameters.slab).volume();
    const double ratio = length / std::cbrt(volume);
    const bool dispersion = parameters.split.interaction == Interaction::Dispersion;
    const double prefactor = (dispersion ? 1 / cube(length) : square(length)) / volume;
    return ratio < 1e10 && prefactor > 1e-24 && prefactor < 1e24 * std::min(1.0, square(square(ratio)));
}

/// Reads the members of `config` that precede its precision.
Precision select_precision(const PlanConfig& config, const PlanConfig* previous, bool with_pairs) {
    if (const CellHistory::Entry* entry = config.history.find_entry(config.cell.vectors())) return entry->precision;
    // A barostat must not switch the precision back and forth.
    if (previous != nullptr && previous->precision == Precision::Double &&
        PlanConfig::same_mesh(config.parameters, previous->parameters))
        return Precision::Double;
    const Precision requested = config.options.precision;
    if (requested == Precision::Single && !fits_single_precision(config.parameters, config.cell))
        return Precision::Double;
    return select_working_precision(config.parameters, config.cell, requested, with_pairs);
}

}  // namespace

void validate(const PlanOptions& options) {
    require(std::isfinite(options.coulomb_constant),
            "the Coulomb constant is not finite: coulomb_constant = ", options.coulomb_constant);
    require_threads(options.threads);
    require((options.thread_pool.start == nullptr) == (options.thread_pool.finish == nullptr),
            "a thread pool needs both of its functions: set both thread_pool.start and thread_pool.finish, or neither");
    require(!options.mixed || options.device.kind != DeviceKind::Cpu, "the mixed mode needs a plan on a GPU");
}

PlanConfig::PlanConfig(const Cell& new_cell, const Parameters& requested, const PlanOptions& plan_options,
                       const PlanConfig* previous, bool with_pairs)
    : options(plan_options),
      cell(new_cell),
      history(continue_history(previous, requested)),
      parameters(select_parameters(history, requested, cell, options)),
      precision(select_precision(*this, previous, with_pairs)),
      real_space(parameters.split, precision),
      grid_basis(grid_lattice(parameters, cell)),
      reduced_lattice(reduce_lattice(make_periodic_cell(cell, parameters.slab))) {
    options.exclusions = {};
    options.lennard_jones.reset();
}

ComputeArgs PlanConfig::make_compute_args(const Atoms& atoms, std::size_t count, const Request& request,
                                          bool has_lennard_jones) const {
    require(request.terms <= Terms::All,
            "the set of terms has an unknown member: terms = ", static_cast<unsigned>(request.terms),
            " exceeds Terms::All = ", static_cast<unsigned>(Terms::All));
    check_device_features(request, options);

    const std::optional<Promise>& promise = parameters.promise;
    const Slab slab = parameters.slab.value_or(Slab{});
    DeviceCell device_cell;
    if (request.device_cell.data != nullptr) {
        device_cell = {request.device_cell, get_grid_transform(parameters),
                       promise ? promise->cell : grid_basis.vectors,
                       promise ? promise->strain + kStrainRounding : std::numeric_limits<double>::infinity(), slab};
    }
    const bool dispersion = real_space.dispersion;
    const bool is_cut = parameters.slab && !dispersion;
    const double k = dispersion ? -1 : options.coulomb_constant;
    const double zero_mode = k * (is_cut ? -kPi / 2 * square(slab.height) : real_space.zero_mode);
    const double atom_spacing = promise ? promise->atom_spacing : real_space.reach / 2;
    const double mean_spacing =
        std::cbrt(reduced_lattice.volume / static_cast<double>(std::max<std::size_t>(count, 1)));
    ComputeArgs args{
        .atoms = atoms,
        .count = static_cast<int>(count),
        .outputs = {request.forces, request.potentials, request.accumulate},
        .terms = request.terms,
        .energy = request.energy,
        .virial = request.virial,
        .coulomb_constant = k,
        .grid_lattice = grid_basis,
        .reduced_lattice = reduced_lattice,
        .atom_spacing = atom_spacing,
        .estimated_charged_count =
            promise ? std::max(promise->volume, reduced_lattice.volume) / cube(promise->atom_spacing) : kMaxAtoms,
        .kernel = {length_scale(parameters.split), dispersion, is_cut ? slab.axis : -1},
        .uniform = {has(request.terms, Terms::Self) ? -k * real_space.long_range(0).value : 0,
                    has(request.terms, Terms::Background) ? zero_mode : 0, dispersion || is_cut ? zero_mode : 0},
        .device_cell = device_cell,
        .device_result = request.device_result,
        .signals = request.signals,
        .states = request.states,
        .probes = request.probes,
        .potential_grid = request.potential_grid,
        .atom_energies = request.atom_energies,
        .atom_virials = request.atom_virials,
        .slab = slab,
        .skin = parameters.skin.value_or(kDefaultSkinOverSpacing * std::min(atom_spacing, mean_spacing)),
        .plan_has_lennard_jones = has_lennard_jones};
    if (args.potential_grid.vectors == Matrix{}) args.potential_grid.vectors = cell.vectors();
    check_inputs(args, options.device);
    check_outputs(args, options.device);
    args = replace_outputs(args,
                           [](const OutputInfo& /*info*/, const View& view) { return view.count > 0 ? view : View{}; });
    check_aliasing(args);
    return args;
}

}  // namespace ewaldine
