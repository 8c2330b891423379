/* The C API on three MPI ranks, each with one atom of a neutral row. */
#include <ewaldine/mpi.h>
#include <math.h>
#include <stdio.h>

static int failures = 0;

static void check(int condition, int line) {
    if (condition) return;
    printf("line %d failed; the last error was \"%s\"\n", line, ewaldine_last_error());
    ++failures;
}

#define CHECK(condition) check((condition), __LINE__)
#define CHECK_OK(call) CHECK((call) == EWALDINE_OK)
#define CHECK_FAILS(call, substring) \
    CHECK((call) == EWALDINE_INVALID_INPUT && strstr(ewaldine_last_error(), substring) != nullptr)

int main(int argc, char** argv) {
    const double cell[9] = {2, 0, 0, 0, 2, 0, 0, 0, 2};
    const double flat[9] = {};
    const double positions[3][3] = {{0, 0, 0}, {0.3, 0.1, 0}, {0.9, 0, 0.2}};
    const double charges[3] = {1, -2, 1};
    double expected[3][3];
    double forces[2][3];
    const ewaldine_atoms all = {.count = 3, .positions = {.data = positions}, .charges = {.data = charges}};
    const ewaldine_request whole = {.forces = {.data = expected}, .terms = EWALDINE_TERM_MESH | EWALDINE_TERM_SELF};
    const ewaldine_request request = {.forces = {.data = forces}};
    ewaldine_rank_options options = {.layout = EWALDINE_SLABS};
    ewaldine_atoms local_atoms = all;
    ewaldine_parameters parameters;
    ewaldine_result single_rank;
    ewaldine_result result;
    ewaldine_traffic traffic;
    ewaldine_ranks* ranks = nullptr;
    ewaldine_plan* plan = nullptr;
    ewaldine_distributed_plan* shared = nullptr;
    ewaldine_client* client = nullptr;
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    local_atoms.count = 1;
    local_atoms.positions.data = positions[rank];
    local_atoms.charges.data = &charges[rank];

    CHECK_FAILS(ewaldine_ranks_from_mpi(MPI_COMM_NULL, &ranks), "communicator is null");
    CHECK_OK(ewaldine_ranks_from_mpi(MPI_COMM_WORLD, &ranks));
    CHECK_OK(ewaldine_distributed_choose_parameters(ranks, &local_atoms, cell, nullptr, &parameters));
    CHECK_OK(ewaldine_plan_create(cell, &parameters, nullptr, &plan));
    CHECK_OK(ewaldine_plan_compute(plan, &all, &whole, &single_rank));
    ewaldine_plan_destroy(plan);

    CHECK_FAILS(ewaldine_distributed_create(ranks, rank == 1 ? flat : cell, &parameters, nullptr, nullptr, &shared),
                "rank 1: cell vector");
    CHECK_OK(ewaldine_distributed_create(ranks, cell, &parameters, nullptr, &options, &shared));
    CHECK_FAILS(ewaldine_distributed_compute(shared, rank == 2 ? nullptr : &local_atoms, &request, &result),
                "rank 2: atoms is null");
    CHECK_OK(ewaldine_distributed_set_cell(shared, cell, nullptr));
    CHECK_OK(ewaldine_distributed_set_parameters(shared, &parameters));
    CHECK_OK(ewaldine_distributed_compute(shared, &local_atoms, &request, &result));
    CHECK(fabs(result.energy - single_rank.energy) < 1e-9 && fabs(forces[0][0] - expected[rank][0]) < 1e-9);
    CHECK_OK(ewaldine_distributed_describe(shared, nullptr, &options, &traffic));
    CHECK(options.layout == EWALDINE_SLABS && traffic.bytes > 0);
    ewaldine_distributed_destroy(shared);

    if (rank == 2) {
        CHECK_OK(ewaldine_serve(ranks, nullptr, nullptr));
    } else {
        local_atoms.count = 1 + rank;
        CHECK_OK(ewaldine_client_create(ranks, cell, &parameters, nullptr, nullptr, &client));
        CHECK_OK(ewaldine_client_send(client, rank == 1 ? flat : nullptr, nullptr, &local_atoms, &request));
        CHECK_FAILS(ewaldine_client_receive(client, &result), "rank 1: cell vector");
        CHECK_OK(ewaldine_client_send(client, cell, &parameters, &local_atoms, &request));
        CHECK_OK(ewaldine_client_receive(client, &result));
        CHECK(fabs(result.energy - single_rank.energy) < 1e-9 && fabs(forces[0][1] - expected[rank][1]) < 1e-9);
        ewaldine_client_destroy(client);
    }
    ewaldine_ranks_destroy(ranks);
    MPI_Finalize();
    return failures == 0 ? 0 : 1;
}
