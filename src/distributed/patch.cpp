#include "distributed/patch.hpp"

#include "distributed/decomposition.hpp"
#include "plan/devices.hpp"
#include "plan/stage_args.hpp"

namespace ewaldine::distributed {
namespace {

/// In cells, on each side. Atoms diffuse that far in some picoseconds.
constexpr int kMargin = 1;
/// Steps between attempts to shrink the box, which otherwise only grows.
constexpr int kStepsPerFit = 1000;

ComputeArgs remove_outputs(ComputeArgs args) {
    args = replace_outputs(args, [](const OutputInfo& /*info*/, const View& /*view*/) { return View{}; });
    args.signals = {};
    args.energy = args.virial = false;
    return args;
}

}  // namespace

ReductionResult Patch::wrap_atoms(const PlanConfig& config, bool is_capturing) {
    const Int3& grid = config.parameters.grid;
    Vector corner{};
    Vector middle{};
    Vector reach{};
    Matrix vectors{};
    for (int a = 0; a < 3; ++a) {
        const double cells = box_.size[a] - config.parameters.window.order + 1;
        const bool spans_axis = box_.size[a] == grid[a];
        corner[a] = 1.0 * box_.first[a] / grid[a];
        middle[a] = corner[a] + (spans_axis ? 0.5 : cells / 2 / grid[a]);
        reach[a] = spans_axis ? 1 : (cells / 2 - 1e-3) / grid[a];
        vectors[a] = scaled(args_.grid_lattice.vectors[a], std::max(box_.size[a], 1) / static_cast<double>(grid[a]));
    }
    box_lattice_ = Lattice(vectors);
    const Vector slab_normal =
        config.parameters.slab ? get_plane_normal(args_.grid_lattice.vectors, args_.slab.axis) : Vector{};

    ComputeArgs args = remove_outputs(args_);
    args.signals.positions_ready = args_.signals.positions_ready;
    ReductionResult reduction;
    backend_.run(args, [&](const ComputeArgs& device_args, const PassState& /*pass*/) {
        auto* wrapped = backend_.queue->reserve_scratch<Vector>(Scratch::Positions, args.count);
        wrapped_positions_ =
            ewaldine::vectors(reinterpret_cast<double*>(wrapped), args.count, 3, config.options.device);
        ReductionResult* total =
            is_capturing ? nullptr : backend_.queue->reserve_scratch<ReductionResult>(Scratch::Reductions, 1);
        for (int group = 0; group < group_count(device_args); ++group) {
            backend_.queue->launch_elementwise(WrapIntoSubdomain{{args.count, total},
                                                                 device_args.atoms.positions,
                                                                 state_group(device_args, group),
                                                                 args.grid_lattice,
                                                                 corner,
                                                                 middle,
                                                                 reach,
                                                                 slab_normal,
                                                                 is_capturing,
                                                                 wrapped});
        }
        if (!is_capturing) backend_.queue->copy_bytes(&reduction, total, sizeof reduction);
    });
    if (!is_capturing) backend_.queue->wait();
    return reduction;
}

Box Patch::compute_bounding_box(const PlanConfig& config) const {
    const Int3& grid = config.parameters.grid;
    std::vector<double> copy;
    const ConstView positions = on_host(args_.atoms.positions, 3, config.options.stream, copy);
    std::array<std::vector<bool>, 3> occupied{std::vector<bool>(grid[0]), std::vector<bool>(grid[1]),
                                              std::vector<bool>(grid[2])};
    for (int i = 0; i < args_.count; ++i) {
        const Vector s = args_.grid_lattice.fractional(load_vector(positions, i));
        for (int a = 0; a < 3; ++a)
            occupied[a][std::min(static_cast<int>((s[a] - std::floor(s[a])) * grid[a]), grid[a] - 1)] = true;
    }
    Box box;
    for (int a = 0; a < 3; ++a) {
        const auto [first, size] = find_covering_range(occupied[a], config.parameters.window.order, kMargin);
        box.first[a] = first;
        box.size[a] = size;
    }
    return box;
}

void Patch::load_atoms(const PlanConfig& config, const ComputeArgs& args, CollectiveCheck& check) {
    args_ = args;
    const bool is_capturing = backend_.queue->is_capturing_graph();
    if (args.count == 0) {
        if (!is_capturing) backend_.queue->wait();  // Throws any error from a graph's replay.
        return;
    }
    require(!is_capturing || box_.points() > 0,
            "a graph can be captured only after an ordinary step with atoms, and with the same parameters");
    require(!is_capturing || !config.parameters.slab,
            "a slab's thickness is checked across the ranks, so its steps cannot be captured");
    const ReductionResult reduction = wrap_atoms(config, is_capturing);
    const double first = reduction.sums[WrapIntoSubdomain::FirstHeight];
    check.update_max(CollectiveCheck::kTop, first + reduction.maxima[0]);
    check.update_max(CollectiveCheck::kMinusBottom, reduction.maxima[1] - first);

    const bool is_box_too_small =
        !is_capturing && (reduction.sums[WrapIntoSubdomain::Outside] > 0 || box_.points() == 0);
    if (is_box_too_small || (!is_capturing && (++steps_since_fit_ >= kStepsPerFit ||
                                               4 * std::abs(args.count - fitted_count_) > fitted_count_))) {
        const Box bounding_box = compute_bounding_box(config);
        steps_since_fit_ = 0;
        fitted_count_ = args.count;
        if (is_box_too_small || 3 * bounding_box.points() < 2 * box_.points()) {
            backend_.queue->invalidate_graphs(PlanChange::Other);
            backend_.set_patch({config.parameters.split, config.parameters.window, bounding_box.size},
                               config.real_space);
            box_ = bounding_box;
            wrap_atoms(config, false);
        }
    }
    spread(0);
}

ComputeArgs Patch::make_state_args(int state) const {
    ComputeArgs args = remove_outputs(args_);
    args.atoms = {wrapped_positions_, get_charge_sets(args_.atoms)[state]};
    args.states = {};
    return args;
}

ComputeArgs Patch::attach_outputs(ComputeArgs args, int state, bool first) const {
    args.outputs = args_.outputs;
    args.outputs.accumulate |= !first;
    return args_.atoms.states.empty() ? args : scale_outputs(args, args_.states.weights[state]);
}

void Patch::spread(int state) {
    if (args_.count == 0 || !has(args_.terms, Terms::Mesh)) return;
    backend_.run(make_state_args(state), [&](const ComputeArgs& args, const PassState& /*pass*/) {
        backend_.queue->begin_stage(Stage::Spread);
        backend_.mesh->spread({args.atoms, args.count, {box_lattice_, nullptr}, state > 0});
        backend_.mesh->run_step(GridStep::LoadChargeGrid);
    });
}

void Patch::gather(int state) {
    if (!has_outputs()) return;
    ComputeArgs args = attach_outputs(make_state_args(state), state, state == 0);
    args.atoms = {};
    backend_.run(args, [&](const ComputeArgs& device_args, const PassState& /*pass*/) {
        backend_.queue->begin_stage(Stage::Gather);
        backend_.mesh->run_step(GridStep::StorePotentialGrid);
        backend_.mesh->gather({{box_lattice_, nullptr}, device_args.coulomb_constant, device_args.outputs});
    });
}

AtomSum Patch::sum_charges(int state) {
    AtomSum sum;
    if (args_.count == 0) return sum;
    backend_.run(make_state_args(state), [&](const ComputeArgs& args, const PassState& pass) {
        PairArgs pair_args = make_pair_args(args, pass);
        pair_args.needs_atom_sums = true;
        backend_.pairs->compute_atom_terms(pair_args);
        sum = download_sum<AtomSum>(*backend_.queue, pass.sums, offsetof(Sums, atoms));
    });
    return sum;
}

void Patch::write_uniform_terms(int state, const AtomSum& total) {
    const bool mesh = has(args_.terms, Terms::Mesh);
    const bool uniform = has(args_.terms, Terms::Self | Terms::Background) && args_.outputs.potentials.data != nullptr;
    if (!has_outputs() || (mesh && !uniform)) return;
    backend_.run(attach_outputs(make_state_args(state), state, !mesh && state == 0),
                 [&](const ComputeArgs& args, const PassState& pass) {
                     if (uniform) upload_sum(*backend_.queue, pass.sums, offsetof(Sums, atoms), total);
                     backend_.pairs->write_atom_outputs(make_atom_output_args(args, pass, false));
                 });
}

BoxArray Patch::grid() const {
    if (args_.count == 0) return {};
    const GridView view = backend_.get_grid(GridKind::Real);
    return {view.data, view.strides};
}

}  // namespace ewaldine::distributed
