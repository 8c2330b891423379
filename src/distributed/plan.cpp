#include "distributed/outcome.hpp"
#include "distributed/shared_mesh.hpp"

namespace ewaldine {

using namespace distributed;

struct DistributedPlan::State {
    State(const Ranks& ranks, const PlanOptions& options, const RankOptions& rank_options)
        : rank_context(ranks, Role::Peer, options, rank_options),
          mesh(rank_context, rank_context.communicator.get_world_group(), 1) {}

    void configure(Call call, const Cell& cell, const Parameters& parameters) {
        std::optional<SharedMesh::Update> update;
        run_checked_collective(rank_context.communicator, mesh.group(), call, [&](CollectiveCheck& check) {
            update = mesh.prepare_update(mesh.make_config(cell, parameters, rank_context.options.coulomb_constant));
            mesh.hash_config(update->config, check);
        });
        mesh.commit_update(std::move(*update));
    }

    RankContext rank_context;
    SharedMesh mesh;
};

DistributedPlan::DistributedPlan(const Ranks& ranks, const Cell& cell, const Parameters& parameters,
                                 const PlanOptions& options, const RankOptions& rank_options)
    : state_(std::make_unique<State>(ranks, options, rank_options)) {
    state_->configure(Call::Prepare, cell, parameters);
}

DistributedPlan::DistributedPlan(DistributedPlan&& other) noexcept = default;
DistributedPlan& DistributedPlan::operator=(DistributedPlan&& other) noexcept = default;
DistributedPlan::~DistributedPlan() = default;

Result DistributedPlan::compute(const Atoms& atoms, const Request& request) {
    RankContext& rank_context = state_->rank_context;
    SharedMesh& mesh = state_->mesh;
    rank_context.communicator.traffic = {};
    const CollectiveCheck reduced_check =
        run_checked_collective(rank_context.communicator, mesh.group(), Call::Step, [&](CollectiveCheck& check) {
            require(!rank_context.backend->queue->is_capturing_graph(),
                    "a distributed plan's step cannot be captured in a graph; a client's can");
            check = mesh.load_atoms(0, atoms, request);
        });
    const Result sums = mesh.finish(reduced_check);
    // No rank may exit before its peers have waited on the events that it exported.
    if (rank_context.transport_kind == TransportKind::Direct) rank_context.communicator.barrier(mesh.group());
    const Result result = finalize_step(*rank_context.backend, mesh.args(), mesh.state_energies(), sums);
    rank_context.backend->queue->wait();
    mesh.monitor_accuracy(reduced_check);
    return result;
}

bool DistributedPlan::set_cell(const Cell& cell) {
    const Parameters before = parameters();
    state_->configure(Call::SetCell, cell, before);
    return !PlanConfig::same_mesh(parameters(), before);
}

void DistributedPlan::set_parameters(const Parameters& parameters) {
    state_->configure(Call::SetParameters, cell(), parameters);
}

const Cell& DistributedPlan::cell() const { return state_->mesh.config().cell; }
const Parameters& DistributedPlan::parameters() const { return state_->mesh.config().parameters; }
Layout DistributedPlan::layout() const { return state_->mesh.decomposition().layout(); }
TransportKind DistributedPlan::transport() const { return state_->rank_context.transport_kind; }

Traffic DistributedPlan::traffic() const {
    Traffic traffic = state_->rank_context.communicator.traffic;
    traffic.grid_bytes = state_->mesh.bytes();
    return traffic;
}

}  // namespace ewaldine
