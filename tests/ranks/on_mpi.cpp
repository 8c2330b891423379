#include <iostream>

#include "ewaldine/mpi.hpp"
#include "ranks/ranks.hpp"

#ifdef EWALDINE_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewaldine::test {

void run_on_ranks(int count, const std::function<void(const Ranks&)>& body) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    ASSERT_LE(count, size) << "this test needs more ranks: run it with mpiexec -n 12";
    MPI_Comm subset = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank < count ? 0 : MPI_UNDEFINED, rank, &subset);
    if (subset == MPI_COMM_NULL) return;
    body(mpi::ranks(subset));
    MPI_Comm_free(&subset);
}

std::vector<TransportKind> list_transports(const Device& device) {
    if (device.kind == DeviceKind::Cpu) return {TransportKind::Automatic};
    const ewaldine_messenger messenger = ewaldine_mpi_messenger(MPI_COMM_SELF);
    messenger.destroy(messenger.context);
    if (messenger.takes_device_memory != 0)
        return {TransportKind::HostBuffers, TransportKind::CudaAware, TransportKind::Direct};
    return {TransportKind::HostBuffers, TransportKind::Direct};
}

#ifdef EWALDINE_WITH_CUDA
TEST(Ipc, ExportedMemoryIsFreedWithItsPlan) {
    if (devices().size() == 1) GTEST_SKIP() << "there is no GPU";
    const System system = chains(20, kTriclinic, 1);
    const auto measure_free_bytes = [] {
        std::size_t free_bytes = 0;
        std::size_t total_bytes = 0;
        int rank = 0;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Barrier(MPI_COMM_WORLD);
        // On an idle rank the query would create a context, which takes memory.
        if (rank == 0) {
            EXPECT_EQ(cudaMemGetInfo(&free_bytes, &total_bytes), cudaSuccess);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        return free_bytes;
    };
    const auto run_plans = [&](int points) {
        const Parameters parameters = Parameters::spme({.alpha = 3, .cutoff = 1, .grid = {points, points, points}});
        const PlanOptions options{.device = Device::cuda()};
        const RankOptions direct{Layout::Slabs, TransportKind::Direct};
        run_on_ranks(3, [&](const Ranks& ranks) {
            DistributedPlan(ranks, system.lattice(), parameters, options, direct).compute(system.atoms());
            if (ranks.rank() == 0) return MeshServer(ranks, options, direct).serve();
            MeshClient client(ranks, system.lattice(), parameters, options, direct);
            client.send(system.atoms());
            client.receive();
        });
    };
    run_plans(64);  // It loads the kernels.
    const std::size_t before = measure_free_bytes();
    for (const int points : {128, 256, 384}) run_plans(points);
    // The last plan's buffers take over 500 MB.
    EXPECT_GE(measure_free_bytes() + (std::size_t{64} << 20), before);
}
#endif

}  // namespace ewaldine::test

int main(int count, char** arguments) {
    int level = 0;
    int rank = 0;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    testing::InitGoogleTest(&count, arguments);
    if (rank == 0)
        std::cout << ewaldine::test::list_transports(ewaldine::Device::cuda()).size() << " transports for a GPU\n";
    const int status = RUN_ALL_TESTS();
    MPI_Finalize();
    return status;
}
