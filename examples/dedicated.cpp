// The last rank computes the mesh term, and the others have the atoms.
#include <ewaldine/mpi.hpp>

#include "rock_salt_ranks.hpp"

static void run_client(int rank, int client_count) {
    Layers local(rank, client_count);
    const auto parameters =
        ewaldine::Parameters::spme({.alpha = Layers::kAlpha, .cutoff = 1, .grid = {128, 128, 128}, .order = 12});
    ewaldine::mpi::Client client(MPI_COMM_WORLD, local.cell, parameters, {.coulomb_constant = 1});
    client.send(local.get_atoms(), local.make_request());
    // An engine computes its pair and bonded forces here.
    const ewaldine::Result result = client.receive();
    if (rank == 0) Layers::print(result);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int status = 0;
    try {
        if (rank == size - 1) {
            ewaldine::mpi::Server(MPI_COMM_WORLD).serve();
        } else {
            run_client(rank, size - 1);
        }
    } catch (const ewaldine::Error& error) {
        std::fprintf(stderr, "%s\n", error.what());
        status = 1;
    }
    MPI_Finalize();
    return status;
}
