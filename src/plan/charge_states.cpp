#include "plan/charge_states.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plan/pipeline.hpp"

namespace ewaldine {
namespace {

constexpr Terms kDirect = Terms::Pairs | Terms::Exclusions;
constexpr Terms kSmooth = Terms::Mesh | Terms::Self | Terms::Background;

int state_count(const ComputeArgs& args) { return static_cast<int>(args.atoms.states.size()); }
bool has_state_energies(const ComputeArgs& args) { return args.states.energies.data != nullptr; }
double total_weight(const ComputeArgs& args) {
    return std::accumulate(args.states.weights.begin(), args.states.weights.end(), 0.0);
}

/// The call with one set of charges, and its output arrays scaled by `weight`.
ComputeArgs make_pass_args(ComputeArgs args, const Atoms& atoms, double weight) {
    args.energy |= has_state_energies(args);
    args.states = {};
    args.atoms = atoms;
    args.count = static_cast<int>(atoms.positions.count);
    return scale_outputs(args, weight);
}

/// Sums the outputs of several passes over the same atoms in scratch arrays, so that an error in a later pass leaves
/// the caller's arrays unchanged.
class BufferedOutputs {
public:
    /// With `ids`, the passes are over those atoms, and have only per-atom outputs. `args` must outlive this object.
    BufferedOutputs(Backend& backend, const ComputeArgs& args, int atom_count, const int* ids)
        : args_(args), ids_(ids) {
        for_each_output(args, [&](const OutputInfo& info, const View& view) {
            if (view.data == nullptr || info.id == OutputId::StateEnergies || (ids != nullptr && !info.per_atom))
                return;
            buffers_[info.id] = backend.queue->reserve_scratch_view(get_output_scratch(info.id),
                                                                    info.per_atom ? atom_count : view.count,
                                                                    info.components, backend.precision);
        });
    }

    /// The first pass must write every array that a later one does.
    void run(Backend& backend, const ComputeArgs& args, PassState pass, bool with_potentials = true) {
        ComputeArgs buffered =
            replace_outputs(args, [&](const OutputInfo& info, const View& /*view*/) { return buffers_[info.id]; });
        if (!with_potentials) buffered.outputs.potentials = {};
        buffered.outputs.accumulate = std::exchange(has_run_, true);
        pass.same_positions = has_spread_;
        has_spread_ |= has(args.terms, Terms::Mesh);
        has_potentials_ |= with_potentials;
        run_pass(backend, buffered, pass);
    }

    /// Writes the sums to the caller's arrays.
    void commit(DeviceQueue& queue) {
        if (!has_run_) return;
        if (!has_potentials_) buffers_[OutputId::Potentials] = {};
        for_each_output(args_, [&](const OutputInfo& info, const View& target) {
            const View& buffer = buffers_[info.id];
            if (buffer.data == nullptr) return;
            queue.launch_elementwise(WriteArray{{static_cast<int>(buffer.count)},
                                                buffer,
                                                target,
                                                info.components,
                                                info.accumulate || ids_ != nullptr,
                                                ids_});
        });
    }

private:
    const ComputeArgs& args_;
    OutputMap<View> buffers_;
    const int* ids_;
    bool has_run_ = false;
    bool has_spread_ = false;
    bool has_potentials_ = false;
};

/// Writes the states' energies, and their weighted sums to `call_sums`. parts_of(state) lists a state's passes.
template <class PartsOf>
void combine_states(DeviceQueue& queue, ComputeArgs args, Sums* call_sums, ReductionResult* cross_terms,
                    const PartsOf& parts_of) {
    if (!args.has_sums() && !has_state_energies(args)) return;
    args.energy = true;
    args.virial = args.plan_has_lennard_jones = false;
    for (int index = 0; index < group_count(args); ++index) {
        CombineStates kernel{
            {1},       args,
            call_sums, state_group(args, index),
            {},        cross_terms != nullptr ? queue.get_element_address(cross_terms, index) : nullptr};
        for (int k = 0; k < kernel.group.count; ++k) kernel.parts[k] = parts_of(kernel.group.first + k);
        queue.launch_elementwise(kernel);
    }
}

void run_each_state(Backend& backend, const ComputeArgs& args, const PassState& pass) {
    DeviceQueue& queue = *backend.queue;
    auto* sums = queue.reserve_scratch<Sums>(Scratch::PassSums, state_count(args));
    BufferedOutputs outputs(backend, args, args.count, nullptr);
    for (int k = 0; k < state_count(args); ++k) {
        outputs.run(backend, make_pass_args(args, {args.atoms.positions, args.atoms.states[k]}, args.states.weights[k]),
                    {.sums = queue.get_element_address(sums, k), .device_lattice = pass.device_lattice});
    }
    queue.begin_stage(Stage::Outputs);
    outputs.commit(queue);
    combine_states(queue, args, pass.sums, nullptr,
                   [&](int k) { return std::array<StatePart, 3>{{{queue.get_element_address(sums, k), args.terms}}}; });
}

/// The passes over the perturbed atoms alone.
class Perturbation {
public:
    /// `sums` has room for two passes for each state.
    Perturbation(Backend& side, const ComputeArgs& args, const Lattice* device_lattice, int count, const int* ids,
                 Sums* sums)
        : side_(side),
          args_(args),
          device_lattice_(device_lattice),
          count_(count),
          ids_(ids),
          sums_(sums),
          outputs_(side, args, count, ids) {}

    void run(const ConstView& mean) {
        const std::span<const ConstView> states = args_.atoms.states;
        const std::span<const double> weights = args_.states.weights;
        for (int k = 0; k < state_count(args_); ++k) run_pass_on(states[k], {}, weights[k], direct(k));
        if (state_count(args_) == 2)
            return run_pass_on(states[1], states[0], weights[0] * weights[1] / total_weight(args_), smooth(0));
        for (int k = 0; k < state_count(args_); ++k) run_pass_on(states[k], mean, weights[k], smooth(k));
    }

    void commit(DeviceQueue& queue) { outputs_.commit(queue); }

    [[nodiscard]] StatePart direct(int state) const { return {get_sums(state), args_.terms & kDirect}; }

    /// Two states differ from their mean by multiples of one difference, so one pass serves both.
    [[nodiscard]] StatePart smooth(int state) const {
        const int first = state_count(args_);
        if (state_count(args_) != 2) return {get_sums(first + state), args_.terms & kSmooth};
        return {get_sums(first), args_.terms & kSmooth, square(args_.states.weights[1 - state] / total_weight(args_))};
    }

private:
    [[nodiscard]] Sums* get_sums(int index) const { return side_.queue->get_element_address(sums_, index); }

    void run_pass_on(const ConstView& plus, const ConstView& minus, double weight, const StatePart& part) {
        if (part.terms == Terms::None) return;
        const View positions = side_.queue->reserve_scratch_view(Scratch::Positions, count_, 3, Precision::Double);
        const View charges = side_.queue->reserve_scratch_view(Scratch::Charges, count_, 1, Precision::Double);
        side_.queue->begin_stage(Stage::Atoms);
        side_.queue->launch_elementwise(GatherPerturbedAtoms{{count_},
                                                             ids_,
                                                             args_.atoms.positions,
                                                             {args_.grid_lattice, device_lattice_},
                                                             plus,
                                                             minus,
                                                             positions,
                                                             charges});
        ComputeArgs args = make_pass_args(args_, {positions, charges}, weight);
        args.terms = part.terms;
        const bool is_direct = has(part.terms, kDirect);
        if (is_direct) args.uniform = {};
        // The differences from the mean add up to no potential.
        outputs_.run(side_, args,
                     {.sums = part.sums, .device_lattice = device_lattice_, .perturbation_mask = {.labels = ids_}},
                     is_direct);
    }

    Backend& side_;
    const ComputeArgs& args_;
    const Lattice* device_lattice_;
    int count_;
    const int* ids_;
    Sums* sums_;
    BufferedOutputs outputs_;
};

}  // namespace

void ChargeStates::run(Backend& backend, const std::function<Backend&()>& side, std::span<const Exclusion> exclusions,
                       const ComputeArgs& args, const PassState& pass) {
    DeviceQueue& queue = *backend.queue;
    queue.begin_stage(Stage::Atoms);
    const View mean = queue.reserve_scratch_view(Scratch::MeanCharges, args.count, 1, backend.precision);
    if (!mix_charges(backend, args, mean)) return run_each_state(backend, args, pass);

    const double weight = total_weight(args);
    auto* sums = queue.reserve_scratch<Sums>(Scratch::PassSums, 1 + 2 * args.atoms.states.size());
    const ComputeArgs mean_args = make_pass_args(args, {args.atoms.positions, mean}, weight);
    const StatePart common{sums, args.terms};
    if (ids_.empty()) {
        run_pass(backend, mean_args, {.sums = sums, .device_lattice = pass.device_lattice});
        return combine_states(queue, args, pass.sums, nullptr, [&](int) { return std::array<StatePart, 3>{common}; });
    }

    if (!side_has_exclusions_) side().pairs->set_exclusions(get_perturbed_exclusions(exclusions));
    side_has_exclusions_ = true;
    const int count = static_cast<int>(ids_.size());
    Perturbation perturbation(side(), args, pass.device_lattice, count, device_ids_,
                              queue.get_element_address(sums, 1));
    queue.select_stream(AuxiliaryStreamId::PerturbedAtoms, StreamSelector::Auxiliary);
    perturbation.run(mean);
    queue.select_stream(AuxiliaryStreamId::PerturbedAtoms, StreamSelector::Main);
    const PassState mean_pass{
        .sums = sums, .device_lattice = pass.device_lattice, .perturbation_mask = {.perturbed = perturbed_}};
    const ConstView potentials = run_pass(backend, mean_args, mean_pass, has_state_energies(args));
    queue.begin_stage(Stage::Outputs);
    ReductionResult* cross_terms = has_state_energies(args)
                                       ? queue.reserve_scratch<ReductionResult>(Scratch::Reductions, group_count(args))
                                       : nullptr;
    for (int index = 0; index < group_count(args) && cross_terms != nullptr; ++index)
        queue.launch_elementwise(SumCrossTerms{{count, queue.get_element_address(cross_terms, index)},
                                               state_group(args, index),
                                               device_ids_,
                                               mean,
                                               potentials,
                                               1 / weight});
    queue.select_stream(AuxiliaryStreamId::PerturbedAtoms, StreamSelector::Joined);
    perturbation.commit(queue);
    combine_states(queue, args, pass.sums, cross_terms,
                   [&](int k) { return std::array{common, perturbation.direct(k), perturbation.smooth(k)}; });
}

bool ChargeStates::mix_charges(Backend& backend, const ComputeArgs& args, const View& mean) {
    // A mean with weights of both signs may lie far outside the states, and then its terms cancel.
    const double weight = total_weight(args);
    if (!std::isnormal(weight) || std::ranges::min(args.states.weights) < 0) return false;
    const bool known = atoms_ == args.count;
    const bool use_cached_list = backend.queue->is_capturing_graph() || (known && args.states.same_atoms_differ);
    if (use_cached_list && !(known && has_few_perturbed_)) return false;

    const std::uint8_t* listed = known ? perturbed_ : nullptr;
    auto* found =
        use_cached_list ? nullptr : backend.queue->reserve_scratch<std::uint8_t>(Scratch::FoundPerturbed, args.count);
    auto* total = use_cached_list
                      ? nullptr
                      : backend.queue->reserve_scratch<ReductionResult>(Scratch::Reductions, group_count(args));
    ReductionResult reduction;
    double perturbed_squares = 0;
    for (int index = 0; index < group_count(args); ++index) {
        backend.queue->launch_elementwise(MixStates{
            {args.count, total}, state_group(args, index), args.atoms.states[0], 1 / weight, mean, listed, found});
        if (!use_cached_list) backend.queue->copy_bytes(&reduction, total, sizeof reduction);
        perturbed_squares += reduction.sums[MixStates::PerturbedSquares];
    }
    if (use_cached_list) return true;

    // A state that is much weaker than the mean would be lost in the mean's rounding error.
    const bool few = 4 * reduction.sums[MixStates::Perturbed] <= args.count &&
                     perturbed_squares <= reduction.sums[MixStates::CommonSquares];
    if (few && (listed == nullptr || reduction.sums[MixStates::Changed] > 0))
        list_perturbed(backend, found, args.count);
    if (!few && !known) perturbed_ = nullptr;
    atoms_ = args.count;
    return has_few_perturbed_ = few;
}

void ChargeStates::list_perturbed(Backend& backend, const std::uint8_t* found, int atoms) {
    invalidate_cache();
    side_has_exclusions_ = false;
    std::vector<std::uint8_t> flags(atoms);
    backend.queue->copy_bytes(flags.data(), found, flags.size());
    ids_.clear();
    for (int i = 0; i < atoms; ++i) {
        if (flags[i] != 0) ids_.push_back(i);
    }
    // A graph holds the count of the old list.
    if (device_ids_ != nullptr) backend.queue->invalidate_graphs(PlanChange::Other);
    auto* device_flags = backend.queue->reserve_scratch<std::uint8_t>(Scratch::Perturbed, atoms);
    auto* device_ids = backend.queue->reserve_scratch<int>(Scratch::PerturbedIds, ids_.size());
    backend.queue->copy_bytes(device_flags, flags.data(), flags.size());
    if (!ids_.empty()) backend.queue->copy_bytes(device_ids, ids_.data(), ids_.size() * sizeof(int));
    perturbed_ = device_flags;
    device_ids_ = device_ids;
}

ExclusionList ChargeStates::get_perturbed_exclusions(std::span<const Exclusion> exclusions) const {
    std::vector<Exclusion> among;
    for (auto one = ids_.begin(); one != ids_.end(); ++one) {
        for (const Exclusion& pair : std::ranges::equal_range(exclusions, *one, {}, &Exclusion::i)) {
            const auto other = std::lower_bound(one, ids_.end(), pair.j);
            if (other == ids_.end() || *other != pair.j) continue;
            among.push_back({static_cast<int>(one - ids_.begin()), static_cast<int>(other - ids_.begin()), pair.scale});
        }
    }
    return ExclusionList(among);
}

}  // namespace ewaldine
