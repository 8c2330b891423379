#pragma once

#include "distributed/convolution.hpp"
#include "distributed/patch.hpp"
#include "distributed/rank_context.hpp"

namespace ewaldine::distributed {

/// This rank's part of a mesh that a group shares. A step is `load_atoms` for each patch within one collective check,
/// and then `finish`.
class SharedMesh {
public:
    /// Each rank of the group has up to `patches`.
    SharedMesh(RankContext& rank_context, Group group, int patches)
        : rank_context_(rank_context), group_(std::move(group)), patch_count_(patches) {}

    /// A new configuration, with new back ends unless it keeps the mesh.
    struct Update {
        PlanConfig config;
        std::optional<Backend> backend{};
        std::unique_ptr<DistributedGridOps> grid_ops{};
        std::vector<Patch> patches{};
    };

    /// None of these is collective. The first two change nothing, so the ranks can run a collective check before they
    /// commit.
    [[nodiscard]] PlanConfig make_config(const Cell& cell, const Parameters& parameters, double coulomb_constant) const;
    [[nodiscard]] Update prepare_update(const PlanConfig& next) const;
    void commit_update(Update update);
    /// Undoes the updates since the mesh had `previous`, which is empty for a mesh that was never configured.
    void restore_config(const std::optional<PlanConfig>& previous);

    /// Hashes the cell, parameters and options of `config` into `check`.
    void hash_config(const PlanConfig& config, CollectiveCheck& check) const;

    /// Not collective. Validates and spreads one patch's atoms. Returns the check to merge with other patches' and
    /// ranks'.
    CollectiveCheck load_atoms(int patch, const Atoms& atoms, const Request& request);

    /// The arguments of the last `load_atoms`.
    [[nodiscard]] const ComputeArgs& args() const { return args_; }

    /// Writes the patches' outputs, and returns the global sums if any rank requested them.
    Result finish(const CollectiveCheck& check);

    /// Collective, after `finish` and while the step's atoms are still valid. If `check` says that a check is due,
    /// checks the accuracy on the first rank, and refines the mesh for the steps that follow.
    void monitor_accuracy(const CollectiveCheck& check);

    /// Of the last step that had sums.
    [[nodiscard]] std::span<const double> state_energies() const { return state_energies_; }

    [[nodiscard]] const Group& group() const { return group_; }
    [[nodiscard]] const PlanConfig& config() const { return *config_; }
    [[nodiscard]] Decomposition decomposition() const { return make_decomposition(*config_); }
    [[nodiscard]] std::size_t bytes() const;

private:
    [[nodiscard]] Decomposition make_decomposition(const PlanConfig& config) const {
        return {config.parameters.grid, group_.size(), rank_context_.layout, config.options.device.kind};
    }
    void connect();
    Sums run_state(const CollectiveCheck& check, int state);

    RankContext& rank_context_;
    Group group_;
    int patch_count_;
    std::optional<PlanConfig> config_;
    std::optional<Backend> backend_;
    std::unique_ptr<DistributedGridOps> grid_ops_;
    std::vector<Patch> patches_;
    std::vector<Box> connected_boxes_;  ///< Empty until the convolution knows the patches.
    std::vector<BoxArray> grids_;
    std::optional<Convolution> convolution_;
    ComputeArgs args_;
    std::vector<Atoms> step_atoms_;  ///< By patch.
    double steps_until_check_ = 0;
    bool has_graph_ =
        false;  ///< Whether a graph has been captured with the present mesh, which a new one would make stale.
    std::vector<double> state_energies_;
};

}  // namespace ewaldine::distributed
