// Every rank has atoms, and a subdomain of the mesh.
#include <ewaldine/mpi.hpp>

#include "rock_salt_ranks.hpp"

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int status = 0;
    try {
        Layers local(rank, size);
        const ewaldine::Parameters parameters = ewaldine::mpi::choose_parameters(
            MPI_COMM_WORLD, local.get_atoms(), local.cell, {.tolerance = 1e-7, .alpha = Layers::kAlpha});
        ewaldine::mpi::Plan plan(MPI_COMM_WORLD, local.cell, parameters, {.coulomb_constant = 1});
        const ewaldine::Result result = plan.compute(local.get_atoms(), local.make_request());
        if (rank == 0) Layers::print(result);
    } catch (const ewaldine::Error& error) {  // On every rank.
        std::fprintf(stderr, "%s\n", error.what());
        status = 1;
    }
    MPI_Finalize();
    return status;
}
