#pragma once

#include "distributed/collective_check.hpp"
#include "plan/backend.hpp"

namespace ewaldine::distributed {

enum class Role { Peer, Client, Server };

/// A rank's communicator, back end and transport. The constructor is collective.
class RankContext {
public:
    /// If `validate_arguments` throws, all ranks do.
    RankContext(
        const Ranks& ranks, Role role, const PlanOptions& plan_options, const RankOptions& rank_options,
        const std::function<void()>& validate_arguments = [] {});

    /// The ranks that have a role.
    [[nodiscard]] Group get_group(Role role) const;

    Communicator communicator;
    PlanOptions options;
    Layout layout;
    TransportKind transport_kind;

private:
    std::shared_ptr<void> owned_stream_;
    std::vector<Role> roles_;

public:
    /// It has no mesh. The back ends that have one are its siblings.
    std::optional<Backend> backend;
    std::unique_ptr<Transport> transport;
};

/// Throws unless a distributed mesh supports `request`. Returns it with Terms::All replaced by the supported terms.
Request to_distributed_request(Request request);

}  // namespace ewaldine::distributed
