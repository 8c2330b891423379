#include "distributed/rank_context.hpp"

#include <utility>

#include "plan/config.hpp"
#include "plan/devices.hpp"

namespace ewaldine::distributed {

RankContext::RankContext(const Ranks& ranks, Role role, const PlanOptions& plan_options,
                         const RankOptions& rank_options, const std::function<void()>& validate_arguments)
    : communicator(ranks), options(plan_options), layout(rank_options.layout), transport_kind(rank_options.transport) {
    struct RankInfo {
        Role role;
        bool takes_device_memory;
        PeerInfo peer_info;
    };
    RankInfo local{role, communicator.messenger().takes_device_memory != 0, {}};
    run_checked_collective(communicator, communicator.get_world_group(), Call::Connect, [&](CollectiveCheck& check) {
        validate(options);
        require(options.exclusions.empty(),
                "a mesh over ranks takes no exclusions: they stay with the engine, like the pairs");
        require(!options.lennard_jones, "a mesh over ranks takes no lennard_jones: it stays with the engine");
        require(!options.mixed, "a mesh over ranks has no mixed mode");
        require(layout >= Layout::Automatic && layout <= Layout::Pencils,
                "the layout is unknown: ", static_cast<int>(layout), " is not from 0 to ",
                static_cast<int>(Layout::Pencils));
        require(transport_kind >= TransportKind::Automatic && transport_kind <= TransportKind::Direct,
                "the kind of transport is unknown: ", static_cast<int>(transport_kind), " is not from 0 to ",
                static_cast<int>(TransportKind::Direct));
        require(transport_kind != TransportKind::CudaAware || local.takes_device_memory,
                "this MPI is not CUDA-aware; leave the transport automatic");
        check.hash_combine(CollectiveCheck::kCall, {role == Role::Peer ? 0.0 : 1.0});
        check.hash_combine(CollectiveCheck::kParameters, {static_cast<double>(transport_kind)});
        // The default stream could not join a client's graph.
        if (role == Role::Server && options.stream == nullptr)
            options.stream = (owned_stream_ = make_stream_for_device(options.device)).get();
        backend.emplace(options, options.precision);
        transport = backend->queue->create_grid_ops(options.precision)->make_transport(communicator);
        local.peer_info = transport->get_peer_info();
        validate_arguments();
    });
    communicator.reserve_tags();

    std::vector<PeerInfo> peers;
    bool all_take_device_memory = true;
    for (const RankInfo& rank_info : communicator.all_gather<RankInfo>(communicator.get_world_group(), {&local, 1})) {
        roles_.push_back(rank_info.role);
        peers.push_back(rank_info.peer_info);
        all_take_device_memory &= rank_info.takes_device_memory;
    }
    const bool any_gpu = std::ranges::any_of(peers, &PeerInfo::on_gpu);
    const bool tries_direct =
        any_gpu && (transport_kind == TransportKind::Automatic || transport_kind == TransportKind::Direct);
    const bool can_access_all_peers =
        !run_checked_collective(
             communicator, communicator.get_world_group(), Call::Prepare,
             [&](CollectiveCheck& check) {
                 if (!tries_direct || transport->can_access_peers(peers)) return;
                 require(transport_kind == TransportKind::Automatic,
                         "the device cannot open the memory of this node's other ranks; leave the transport automatic");
                 check.update_max(CollectiveCheck::kChanged, 1);
             })
             .any(CollectiveCheck::kChanged);
    if (transport_kind == TransportKind::Automatic) {
        transport_kind = tries_direct && can_access_all_peers ? TransportKind::Direct
                         : any_gpu && all_take_device_memory  ? TransportKind::CudaAware
                                                              : TransportKind::HostBuffers;
    }
    transport->choose(transport_kind, peers);

    const int clients = get_group(Role::Client).size();
    const int servers = get_group(Role::Server).size();
    require(role == Role::Peer || (servers > 0 && servers <= clients),
            "there must be a server, and at least as many clients as servers, not ", clients, " clients and ", servers,
            " servers");
}

Group RankContext::get_group(Role role) const {
    Group group;
    for (int rank = 0; std::cmp_less(rank, roles_.size()); ++rank) {
        if (rank == communicator.rank()) group.index = group.size();
        if (roles_[rank] == role) group.members.push_back(rank);
    }
    return group;
}

Request to_distributed_request(Request request) {
    if ((request.terms | Terms::LennardJones) == Terms::All)
        request.terms = Terms::Mesh | Terms::Self | Terms::Background;
    require(!has(request.terms, Terms::Pairs | Terms::Exclusions),
            "over ranks the pair and exclusion terms stay with the engine");
    require(request.device_result == nullptr && request.device_cell.data == nullptr,
            "a mesh over ranks takes no device result or device cell");
    for (const View& view : {request.probes.potentials, request.probes.fields, request.potential_grid.values,
                             request.atom_energies, request.atom_virials})
        require(view.data == nullptr,
                "a mesh over ranks gives no probes, potential grid, or energy and virial for each atom");
    return request;
}

}  // namespace ewaldine::distributed
