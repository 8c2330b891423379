#include "distributed/shared_mesh.hpp"

#include "distributed/gathered_atoms.hpp"
#include "plan/accuracy_check.hpp"
#include "plan/check_schedule.hpp"
#include "plan/devices.hpp"

namespace ewaldine::distributed {

PlanConfig SharedMesh::make_config(const Cell& cell, const Parameters& parameters, double coulomb_constant) const {
    PlanOptions options = rank_context_.options;
    options.coulomb_constant = coulomb_constant;
    return {cell, parameters, options, config_ ? &*config_ : nullptr, false};
}

SharedMesh::Update SharedMesh::prepare_update(const PlanConfig& next) const {
    Update update{next};
    if (config_ && next.has_same_mesh(*config_)) return update;
    update.backend = rank_context_.backend->create_sibling(next.precision);
    update.grid_ops = update.backend->queue->create_grid_ops(next.precision);
    update.patches.reserve(patch_count_);
    for (int k = 0; k < patch_count_; ++k) update.patches.emplace_back(update.backend->create_sibling(next.precision));
    return update;
}

void SharedMesh::commit_update(Update update) {
    if (update.backend) {
        update.backend->queue->invalidate_graphs(PlanChange::Other);
        has_graph_ = false;
        convolution_.reset();
        connected_boxes_.clear();
        grid_ops_ = std::move(update.grid_ops);
        backend_ = std::move(update.backend);
        patches_ = std::move(update.patches);
    } else if (update.config.cell != config_->cell) {
        backend_->queue->invalidate_graphs(PlanChange::Cell);
    }
    // New parameters, unlike a new cell, start a new history.
    if (config_ && update.config.history.find_entry(config_->cell.vectors()) == nullptr) steps_until_check_ = 0;
    config_ = update.config;
}

void SharedMesh::restore_config(const std::optional<PlanConfig>& previous) {
    if (previous) return commit_update(prepare_update(*previous));
    config_.reset();
}

void SharedMesh::hash_config(const PlanConfig& config, CollectiveCheck& check) const {
    check.add(config.cell);
    check.add(config.parameters);
    check.hash_combine(CollectiveCheck::kParameters,
                       {config.options.coulomb_constant, static_cast<double>(config.precision),
                        static_cast<double>(make_decomposition(config).layout())});
}

CollectiveCheck SharedMesh::load_atoms(int patch, const Atoms& atoms, const Request& request) {
    validate(atoms);
    args_ = config_->make_compute_args(atoms, atoms.positions.count, to_distributed_request(request));
    CollectiveCheck check(Call::Step);
    hash_config(*config_, check);
    const bool is_capturing = backend_->queue->is_capturing_graph();
    const bool potentials =
        args_.outputs.potentials.data != nullptr && has(args_.terms, Terms::Self | Terms::Background);
    const bool sums = args_.has_sums() || args_.states.energies.data != nullptr;
    require(!is_capturing || !(sums || potentials),
            "over ranks a graph holds no energy or virial, and only the mesh term's potentials");
    check.hash_combine(CollectiveCheck::kRequest, {static_cast<double>(args_.terms), is_capturing ? 1.0 : 0.0});
    for (const double weight : args_.states.weights) check.hash_combine(CollectiveCheck::kRequest, {weight});
    for (const auto& [maximum, requested] : {std::pair{CollectiveCheck::kNeedsSums, sums},
                                             {CollectiveCheck::kNeedsVirial, args_.virial},
                                             {CollectiveCheck::kNeedsOutputs, args_.outputs.any()},
                                             {CollectiveCheck::kNeedsPotentials, potentials}})
        check.update_max(maximum, requested ? 1 : 0);

    patches_[patch].load_atoms(*config_, args_, check);
    const bool changed = connected_boxes_.empty() || connected_boxes_[patch] != patches_[patch].box();
    require(!is_capturing || !changed,
            "a graph can be captured only after an ordinary step with the same parameters, and the same empty clients");
    check.update_max(CollectiveCheck::kChanged, changed ? 1 : 0);

    step_atoms_.resize(patch_count_);
    step_atoms_[patch] = atoms;
    has_graph_ |= is_capturing;
    const bool is_monitored = config_->options.monitor_accuracy && config_->parameters.promise && !has_graph_;
    check.update_max(CollectiveCheck::kCheckDue, is_monitored && steps_until_check_ <= 0 ? 1 : 0);
    return check;
}

void SharedMesh::connect() {
    std::vector<Box> local;
    local.reserve(patches_.size());
    for (const Patch& patch : patches_) local.push_back(patch.box());
    std::vector<RankBox> all;
    for (const Box& box : rank_context_.communicator.all_gather<Box>(group_, local))
        all.push_back({group_.members[all.size() / local.size()], box});
    connected_boxes_.clear();
    run_checked_collective(rank_context_.communicator, group_, Call::Prepare, [&](CollectiveCheck& /*check*/) {
        backend_->queue->invalidate_graphs(PlanChange::Other);
        backend_->run({}, [&](const ComputeArgs& /*args*/, const PassState& /*pass*/) {
            if (!convolution_)
                convolution_.emplace(*backend_->queue, *grid_ops_, group_, config_->parameters, config_->precision,
                                     decomposition());
            convolution_->connect(*rank_context_.transport, all);
        });
    });
    connected_boxes_ = local;
}

/// Returns the sums over all ranks, if any rank requested them.
Sums SharedMesh::run_state(const CollectiveCheck& check, int state) {
    Sums sums;
    if (has(args_.terms, Terms::Mesh)) {
        grids_.clear();
        for (Patch& patch : patches_) {
            if (state > 0) patch.spread(state);
            grids_.push_back(patch.grid());
        }
        DeviceQueue& queue = *backend_->queue;
        const double work =
            estimate_grid_work(static_cast<double>(decomposition().get_real_box(group_.index).points()));
        queue.run({}, work, [&](const ComputeArgs& /*args*/, const PassState& pass) {
            const ConvolveArgs args{.lattice = {args_.grid_lattice, nullptr},
                                    .kernel = args_.kernel,
                                    .sums = check.any(CollectiveCheck::kNeedsSums) ? pass.sums : nullptr,
                                    .virial = check.any(CollectiveCheck::kNeedsVirial),
                                    .needs_potential = check.any(CollectiveCheck::kNeedsOutputs)};
            queue.begin_stage(Stage::Convolve);
            if (convolution_->run(*rank_context_.transport, args, grids_) && args.sums != nullptr)
                sums.mesh = download_sum<EnergySum>(queue, pass.sums, offsetof(Sums, mesh));
        });
        for (Patch& patch : patches_) patch.gather(state);
    }
    if (!check.any(CollectiveCheck::kNeedsSums) && !check.any(CollectiveCheck::kNeedsPotentials)) return sums;

    for (Patch& patch : patches_) {
        if (has(args_.terms, Terms::Self | Terms::Background)) sums.atoms += patch.sum_charges(state);
    }
    struct PartialSums {
        EnergySum mesh;
        double charge;
        double square_charge;
    };
    const PartialSums local{sums.mesh, sums.atoms.charge, sums.atoms.square_charge};
    sums = {};
    for (const PartialSums& partial : rank_context_.communicator.all_gather<PartialSums>(group_, {&local, 1})) {
        sums.mesh += partial.mesh;
        sums.atoms += {partial.charge, partial.square_charge, {}};
    }
    return sums;
}

Result SharedMesh::finish(const CollectiveCheck& check) {
    const double extent = check.maxima[CollectiveCheck::kTop] + check.maxima[CollectiveCheck::kMinusBottom];
    if (args_.slab.thickness > 0) throw_if_error(check_slab_extent(extent, args_.slab));
    if (check.any(CollectiveCheck::kChanged)) connect();

    ComputeArgs args = args_;
    args.energy = check.any(CollectiveCheck::kNeedsSums);
    args.virial = check.any(CollectiveCheck::kNeedsVirial);
    Sums total;
    state_energies_.clear();
    for (int state = 0; state < std::ssize(get_charge_sets(args.atoms)); ++state) {
        Sums sums = run_state(check, state);
        for (Patch& patch : patches_) patch.write_uniform_terms(state, sums.atoms);
        if (args.states.weights.empty()) return assemble(args, sums);
        sums.square_net_charge = square(sums.atoms.charge);
        state_energies_.push_back(assemble(args, sums).energy);
        add_sums(total, sums, args.terms, args.states.weights[state]);
        total.square_net_charge += args.states.weights[state] * sums.square_net_charge;
    }
    return assemble(args, total);
}

void SharedMesh::monitor_accuracy(const CollectiveCheck& check) {
    --steps_until_check_;
    if (!check.any(CollectiveCheck::kCheckDue)) return;
    const Traffic step_traffic = rank_context_.communicator.traffic;
    // As in a plain plan, a check that fails, for lack of memory or on coincident charges, leaves the mesh unchanged.
    CheckResult result{NAN, true, config_->parameters};
    std::size_t atom_count = 0;
    try {
        const GatheredAtoms gathered(rank_context_.communicator, group_, step_atoms_,
                                     get_charge_sets(args_.atoms).size(), rank_context_.options.stream);
        atom_count = gathered.get_total_count();
        std::optional<Update> update;
        run_checked_collective(rank_context_.communicator, group_, Call::Prepare, [&](CollectiveCheck& /*check*/) {
            if (group_.index != 0) return;
            PlanConfig config = *config_;
            config.options.threads = std::max(config.options.threads, 1);  // The other ranks busy-wait.
            result = check_config(config, gathered.get_atoms(), {.has_pairs = false, .may_refine = true});
        });
        result = rank_context_.communicator.all_gather<CheckResult>(group_, {&result, 1})[0];
        run_checked_collective(rank_context_.communicator, group_, Call::Prepare, [&](CollectiveCheck& /*check*/) {
            update = prepare_update(make_config(config_->cell, result.parameters, config_->options.coulomb_constant));
        });
        commit_update(std::move(*update));
    } catch (const Error& error) {
        if (error.code() == ErrorCode::Communication) throw;
    }
    steps_until_check_ = get_distributed_check_interval(*config_, atom_count, result.has_measured, group_.size());
    rank_context_.communicator.traffic = step_traffic;
}

std::size_t SharedMesh::bytes() const {
    std::size_t points = 0;
    for (const Patch& patch : patches_) points += patch.box().points();
    return points * get_element_bytes(config_ ? config_->precision : Precision::Single) +
           (convolution_ ? convolution_->bytes() : 0);
}

}  // namespace ewaldine::distributed
