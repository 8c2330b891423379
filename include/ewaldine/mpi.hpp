// ewaldine/distributed.hpp on an MPI communicator.
#pragma once

#include "ewaldine/ewaldine.hpp"
#include "ewaldine/mpi.h"

namespace ewaldine::mpi {

inline Ranks ranks(MPI_Comm comm) { return Ranks(ewaldine_mpi_messenger(comm)); }

inline Parameters choose_parameters(MPI_Comm comm, const Atoms& atoms, const Cell& cell,
                                    const ChooseOptions& options = {}) {
    return ewaldine::choose_parameters(ranks(comm), atoms, cell, options);
}

/// The same class, whose constructor takes a communicator in place of the ranks.
template <class Base>
class OnCommunicator : public Base {
public:
    OnCommunicator(MPI_Comm comm, const Cell& cell, const Parameters& parameters, const PlanOptions& options = {},
                   const RankOptions& rank_options = {})
        : Base(ranks(comm), cell, parameters, options, rank_options) {}
};

using Plan = OnCommunicator<DistributedPlan>;
using Client = OnCommunicator<MeshClient>;

class Server : public MeshServer {
public:
    explicit Server(MPI_Comm comm, const PlanOptions& options = {}, const RankOptions& rank_options = {})
        : MeshServer(ranks(comm), options, rank_options) {}
};

}  // namespace ewaldine::mpi
