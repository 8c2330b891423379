// Clients of mesh servers, on an engine's streams.
#ifdef EWALDINE_WITH_CUDA
#include <future>

#include "ranks/ranks.hpp"
#include "support/engine.hpp"

namespace ewaldine::test {
namespace {

EWALDINE_STREAM_SUITE(EngineClients);

TEST_P(EngineClients, AStepOfClientsAndServersIsOneGraph) {
    const System start = chains(100, kTriclinic, 14);
    const Parameters parameters = classic_parameters();
    for (const int servers : {1, 2}) {
        const PlanOptions on_gpu{.device = Device::cuda(), .precision = GetParam().precision};
        const std::array streams{cuda::make_stream(), cuda::make_stream()};
        const cuda::Event event = cuda::make_event(cudaEventDisableTiming);
        std::vector<Ranks> ranks = Ranks::threads(2 + servers);
        std::vector<std::jthread> threads;
        threads.reserve(servers);
        for (int k = 0; k < servers; ++k)
            threads.emplace_back([&, k] { MeshServer(ranks[2 + k], on_gpu, {Layout::Slabs}).serve(); });
        const auto connect = [&](int k) {
            PlanOptions client_options = on_gpu;
            client_options.stream = streams[k].get();
            return MeshClient(ranks[k], start.lattice(), parameters, client_options);
        };
        std::future<MeshClient> second = std::async(std::launch::async, connect, 1);
        std::array clients{connect(0), second.get()};

        const auto get_part = [&](const System& system, int k) { return Part(system, k, in_strips(start, 2)); };
        std::array arrays{Arrays(get_part(start, 0).system), Arrays(get_part(start, 1).system)};
        const auto send = [&] {
            check(cudaEventRecord(event.get(), stream()), "recording");
            for (int k = 0; k < 2; ++k) {
                const Request all = arrays[k].request();
                clients[k].send(arrays[k].atoms(), {.forces = all.forces,
                                                    .potentials = all.potentials,
                                                    .energy = false,
                                                    .terms = Terms::Mesh,
                                                    .signals = {event.get(), event.get()}});
            }
        };
        const auto step = [&] {
            send();
            for (MeshClient& client : clients) {
                client.receive();
                check(cudaStreamWaitEvent(stream(), event.get()), "joining");
            }
        };
        const auto expect_correct = [&](const System& system) {
            const EwaldResult expected = evaluate(system, parameters, Terms::Mesh);
            for (int k = 0; k < 2; ++k) {
                EwaldResult actual = arrays[k].read_result();
                actual.energy = expected.energy;
                actual.virial = expected.virial;
                EXPECT_LE(get_part(system, k).measure_error(system, actual, expected), get_rounding_tolerance());
            }
        };
        step();
        expect_correct(start);
        const cuda::GraphExec graph = cuda::capture(stream(), step);
        const System moved = displace_randomly(start, 0.01, 15);
        for (int k = 0; k < 2; ++k) arrays[k].set(get_part(moved, k).system);
        replay(graph);
        expect_correct(moved);

        // An atom that leaves its client's box invalidates every client's forces, until an uncaptured step reports it.
        System out_of_box = moved;
        const int atom = get_part(start, 0).atoms[0];
        out_of_box.positions[atom] = Vector{0.5, 0.65, 0.5} * start.cell;
        arrays[0].set(get_part(out_of_box, 0).system);
        replay(graph);
        EXPECT_TRUE(std::isnan(arrays[1].read_result().forces[0][0]));
        send();
        for (MeshClient& client : clients)
            EXPECT_TRUE(throws_error([&] { client.receive(); }, "left the part of the grid"));
        step();
        expect_correct(out_of_box);
        send();  // The clients are destroyed in the middle of this step, in reverse order.
    }
}

TEST_P(EngineClients, AClientsSendNeverWaitsForItsStream) {
    const System system = chains(100, kTriclinic, 16);
    const EwaldResult expected = evaluate(system, classic_parameters(), kLongRange);
    const Arrays arrays(system);
    for (const TransportKind transport : list_transports(Device::cuda())) {
        run_on_ranks(2, [&](const Ranks& ranks) {
            PlanOptions on_gpu{.device = Device::cuda(), .precision = GetParam().precision};
            if (ranks.rank() == 1) return MeshServer(ranks, on_gpu, {.transport = transport}).serve();
            on_gpu.stream = stream();
            MeshClient client(ranks, system.lattice(), classic_parameters(), on_gpu, {.transport = transport});
            const Request request{.forces = arrays.request().forces};
            client.send(arrays.atoms(), request);
            client.receive();
            {
                const StreamBlocker blocker(stream());
                client.send(arrays.atoms(), request);
                EXPECT_EQ(cudaStreamQuery(stream()), cudaErrorNotReady);
            }
            EXPECT_NEAR(client.receive().energy, expected.energy, get_rounding_tolerance() * get_units(system).energy);
            EXPECT_LE(length(arrays.read_result().forces[7] - expected.forces[7]),
                      get_rounding_tolerance() * get_units(system).force);
        });
    }
}

}  // namespace
}  // namespace ewaldine::test
#endif
