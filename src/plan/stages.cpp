#include "ewaldine/stages.hpp"

#include <algorithm>
#include <utility>

#include "math/window.hpp"
#include "plan/devices.hpp"
#include "plan/pipeline.hpp"
#include "plan/state.hpp"

namespace ewaldine {

namespace {

void run_fft(Backend& backend, const ComputeArgs& args, GridStep step) {
    backend.run(args, [&](const ComputeArgs& /*args*/, const PassState& /*pass*/) {
        backend.queue->begin_stage(Stage::Convolve);
        backend.run_step(step);
    });
}

constexpr Request kMeshOnlyRequest{.energy = false, .terms = Terms::Mesh};

void validate_grid(const GridView& given, const GridView& expected) {
    const auto [x, y, z] = expected.shape;
    require(given.data != nullptr, "the grid is null");
    require(given.shape == expected.shape, "the grid must have the shape ", x, " x ", y, " x ", z, ", not ",
            given.shape[0], " x ", given.shape[1], " x ", given.shape[2]);
    require(given.precision == expected.precision, "the grid must be in the plan's precision, which is ",
            expected.precision == Precision::Single ? "single" : "double");
    require(given.device.kind == DeviceKind::Cpu || given.device == expected.device, "the grid is on ",
            to_string(given.device), ", where the plan cannot reach it");
    require(given.strides[1] >= z && given.strides[0] >= y * given.strides[1],
            "the grid's strides must leave room for its rows and planes, in that order: strides = (", given.strides[0],
            ", ", given.strides[1], "), and the minimum is (", y, " * strides[1], ", z, ")");
}

}  // namespace

Stages::Stages(Plan& plan, int charge_state) : state_(*plan.state_), charge_state_(charge_state) {
    require(charge_state >= 0 && std::cmp_less(charge_state, kMaxStates), "there is no charge state ", charge_state,
            ": charge_state must be from 0 to ", kMaxStates - 1);
}

WindowWeights Stages::window_weights(const Atoms& atoms) const {
    const HostAtoms host(atoms, state_.options.stream);
    const auto window = WindowTable::get(state_.parameters.window);
    WindowWeights result;
    for (int atom = 0; std::cmp_less(atom, atoms.positions.count); ++atom) {
        const Vector s = state_.grid_basis.fractional(load_vector(host.atoms().positions, atom));
        throw_if_error(get_atom_error(atom, is_usable_position(s), true));
        for (int a = 0; a < 3; ++a) {
            const int points = state_.parameters.grid[a];
            const double u = (s[a] - std::floor(s[a])) * points;
            const int first = std::min(static_cast<int>(u), points - 1);
            const WindowTable::Sample sample = window->sample(u - first - 0.5);
            result.first.push_back(first);
            std::copy_n(sample.weights.begin(), window->order(), std::back_inserter(result.weights));
            std::copy_n(sample.slopes.begin(), window->order(), std::back_inserter(result.slopes));
        }
    }
    return result;
}

void Stages::spread(const Atoms& atoms) {
    const auto index = static_cast<std::size_t>(charge_state_);
    state_.spread_atoms.resize(std::max(state_.spread_atoms.size(), index + 1));
    state_.spread_atoms[index].reset();
    validate(atoms);
    require(atoms.states.empty() || index < atoms.states.size(), "there is no charge state ", index, ", only ",
            atoms.states.size());
    const Atoms expected{atoms.positions, atoms.states.empty() ? atoms.charges : atoms.states[index]};
    Backend& backend = state_.get_backend(charge_state_);
    backend.run(state_.make_compute_args(expected, atoms.positions.count, kMeshOnlyRequest),
                [&](const ComputeArgs& args, const PassState& pass) {
                    if (args.count > 0) check_geometry(*backend.queue, args, pass);
                    backend.queue->begin_stage(Stage::Spread);
                    backend.mesh->spread(make_spread_args(args, pass));
                    backend.run_step(GridStep::LoadChargeGrid);
                });
    state_.spread_atoms[index] = atoms.positions.count;
}

void Stages::forward_fft() {
    run_fft(state_.get_backend(charge_state_), state_.make_compute_args({}, 0, kMeshOnlyRequest), GridStep::ForwardFft);
}

void Stages::solve(bool energy, bool virial) {
    const ComputeArgs args =
        state_.make_compute_args({}, 0, {.energy = energy, .virial = virial, .terms = Terms::Mesh});
    Backend& backend = state_.get_backend(charge_state_);
    backend.run(args, [&](const ComputeArgs& device_args, const PassState& pass) {
        backend.queue->begin_stage(Stage::Convolve);
        backend.solve(make_convolve_args(device_args, pass));
    });
    state_.set_pending(args);
}

void Stages::inverse_fft() {
    run_fft(state_.get_backend(charge_state_), state_.make_compute_args({}, 0, kMeshOnlyRequest), GridStep::InverseFft);
}

void Stages::gather(const View& forces, const View& potentials, bool accumulate, double weight) {
    const auto index = static_cast<std::size_t>(charge_state_);
    const std::optional<std::size_t> atoms =
        index < state_.spread_atoms.size() ? state_.spread_atoms[index] : std::nullopt;
    require(std::isfinite(weight), "the weight is not finite: weight = ", weight);
    require(atoms.has_value(),
            "there are no atoms to gather for: call spread first, and again after compute or a change of grid");
    const Request request{forces, potentials, accumulate, false, false, Terms::Mesh};
    Backend& backend = state_.get_backend(charge_state_);
    backend.run(scale_outputs(state_.make_compute_args({}, *atoms, request), weight),
                [&](const ComputeArgs& args, const PassState& pass) {
                    if (args.count == 0 || !args.outputs.any()) return;
                    backend.queue->begin_stage(Stage::Gather);
                    backend.run_step(GridStep::StorePotentialGrid);
                    backend.mesh->gather(make_gather_args(args, pass));
                });
}

GridView Stages::grid(GridKind kind) const { return state_.get_backend(charge_state_).get_grid(kind); }

void Stages::read(const GridView& target) {
    const GridView expected = grid(target.kind);
    validate_grid(target, expected);
    state_.get_backend(charge_state_).queue->copy_grid(expected, target);
}

void Stages::write(const GridView& source) {
    const GridView expected = grid(source.kind);
    validate_grid(source, expected);
    state_.get_backend(charge_state_).queue->copy_grid(source, expected);
}

}  // namespace ewaldine
