// Dedicated mesh ranks, and their clients.
#include "ranks/ranks.hpp"

namespace ewaldine::test {
namespace {

class Dedicated : public OnRanks {
protected:
    static EwaldResult step(MeshClient& client, const Atoms& atoms, const Request& request = {}) {
        return run_with_all_outputs(atoms, request, [&](const Request& full) {
            client.send(atoms, full);
            return client.receive();
        });
    }
};

INSTANTIATE_TEST_SUITE_P(, Dedicated, testing::ValuesIn(all_targets()), target_name);

TEST_P(Dedicated, ServeChangingAtomsCellsAndParameters) {
    const System first = chains(50, kTriclinic, 1);
    const System second = chains(70, kTriclinic, 2).deformed(cubic(1.02));
    const std::array expected{compute_on_one_rank(first, classic_parameters()),
                              compute_on_one_rank(second, classic_parameters()),
                              compute_on_one_rank(second, prolate_parameters())};
    for (const auto& [count, servers, layout] : {std::tuple{2, 1, Layout::Automatic},
                                                 {3, 1, Layout::Slabs},
                                                 {4, 2, Layout::Replicated},
                                                 {7, 2, Layout::Slabs},
                                                 {12, 4, Layout::Pencils}}) {
        const int clients = count - servers;
        run_on_ranks(count, [&, given_layout = layout](const Ranks& ranks) {
            for (const TransportKind transport : list_transports(GetParam().device)) {
                if (ranks.rank() >= clients) {
                    MeshServer server(ranks, one_thread(), {given_layout, transport});
                    int steps = 0;
                    while (server.step()) ++steps;
                    EXPECT_EQ(steps, 4);
                    EXPECT_FALSE(server.step());
                    continue;
                }
                MeshClient client(ranks, first.lattice(), classic_parameters(), one_thread(), {.transport = transport});
                const auto check = [&](const System& system, const std::function<int(int)>& owner,
                                       const EwaldResult& result) {
                    const Part part(system, ranks.rank(), owner);
                    EXPECT_LE(part.measure_error(system, step(client, part.system.atoms()), result),
                              get_rounding_tolerance())
                        << clients << " clients";
                };
                check(first, in_strips(first, clients), expected[0]);
                check(first, [](int) { return 0; }, expected[0]);
                client.set_cell(second.lattice());
                check(second, [&](int atom) { return atom % clients; }, expected[1]);
                client.set_parameters(prolate_parameters());
                check(second, in_strips(second, clients, {1, 0, 0}), expected[2]);
                EXPECT_GT(client.traffic().messages, 1U);
            }
        });
    }
}

TEST_P(Dedicated, RefineTheirMeshAfterAStepThatExceedsTheTolerance) {
    const System system = spaced_charges(200, kTriclinic, 1);
    const Parameters coarse = coarsen_grid(choose(system, {}));
    const EwaldResult expected = compute_on_one_rank(system, coarse);
    run_on_ranks(5, [&](const Ranks& ranks) {
        if (ranks.rank() >= 3) return MeshServer(ranks, one_thread()).serve();
        const Part part(system, ranks.rank(), in_strips(system, 3));
        MeshClient client(ranks, system.lattice(), coarse, one_thread());
        EXPECT_GT(part.measure_error(system, step(client, part.system.atoms()), expected), 5e-5);
        EXPECT_LE(part.measure_error(system, step(client, part.system.atoms()), expected), get_rounding_tolerance());
    });
}

TEST_P(Dedicated, ServeChargeStatesAndDispersionToClientsWithoutTheirDevice) {
    States states(chains(30, kTriclinic, 3).as_dispersion(), 2, 3);
    const std::vector weights{0.7, 0.3};
    const Parameters parameters = Parameters::spme({3, 1, {20, 24, 18}, 5, Interaction::Dispersion});
    Plan whole(states.system.lattice(), parameters, one_thread());
    const EwaldResult expected = states.compute(whole, weights, {.terms = kMeshTerms});
    run_on_ranks(3, [&](const Ranks& ranks) {
        if (ranks.rank() == 0) return MeshServer(ranks, one_thread()).serve();
        const Part part(states.system, ranks.rank() - 1, in_strips(states.system, 2));
        States local_states = part.of(states);
        MeshClient client(ranks, states.system.lattice(), parameters);
        std::array<double, 2> energies{};
        EXPECT_LE(part.measure_error(
                      states.system,
                      step(client, local_states.atoms(), {.states = {weights, scalars(energies.data(), 2)}}), expected),
                  get_rounding_tolerance());
        EXPECT_NEAR(energies[1], states.energies[1], get_rounding_tolerance() * get_units(states.system, 0.4).energy);
    });
}

TEST_P(Dedicated, ServersKeepTheirGridAfterARejectedCell) {
    const System system = chains(20, kTriclinic, 5);
    const Parameters parameters = choose(system, {.cutoff = 0.6});
    const EwaldResult expected = compute_on_one_rank(system, parameters);
    run_on_ranks(4, [&](const Ranks& ranks) {
        if (ranks.rank() >= 2) return MeshServer(ranks, one_thread()).serve();
        const Part part(system, ranks.rank(), [](int atom) { return atom % 2; });
        MeshClient client(ranks, system.lattice(), parameters, one_thread());
        // Before the servers' first step, and after it.
        for (int attempt = 0; attempt < 2; ++attempt) {
            client.set_cell(Cell(system.cell * cubic(ranks.rank() == 0 ? 1.3 : 1)));
            EXPECT_TRUE(throws_error([&] { step(client, part.system.atoms()); }, "different cells"));
            client.set_cell(system.lattice());
            EXPECT_LE(part.measure_error(system, step(client, part.system.atoms()), expected),
                      get_rounding_tolerance());
        }
    });
}

TEST_P(Dedicated, AnErrorOnOneClientIsThrownOnAll) {
    const System system = chains(20, kTriclinic, 4);
    const EwaldResult expected = compute_on_one_rank(system, classic_parameters());
    for (const int servers : {1, 2}) {
        run_on_ranks(3 + servers, [&](const Ranks& ranks) {
            const auto run_client = [&] {
                return MeshClient(ranks, system.lattice(), classic_parameters(), one_thread());
            };
            EXPECT_TRUE(throws_error(run_client, "there must be a server"));
            if (ranks.rank() >= 3) return MeshServer(ranks, one_thread()).serve();
            const bool odd = ranks.rank() == 2;
            const Part part(system, ranks.rank(), [](int atom) { return atom % 3; });
            const Atoms atoms = part.system.atoms();
            MeshClient client = run_client();
            EXPECT_TRUE(throws_error([&] { client.receive(); }, "nothing to receive"));
            System invalid = part.system;
            if (odd) invalid.positions[4][0] = NAN;
            EXPECT_TRUE(throws_error([&] { step(client, invalid.atoms()); }, "rank 2: the position of atom 4"));
            EXPECT_TRUE(throws_error([&] { step(client, {atoms.positions, odd ? ConstView{} : atoms.charges}); },
                                     "rank 2: there are"));
            EXPECT_TRUE(throws_error([&] { step(client, atoms, {.terms = odd ? Terms::Mesh : Terms::All}); },
                                     "different terms"));
            client.set_parameters(odd ? prolate_parameters() : classic_parameters());
            EXPECT_TRUE(throws_error([&] { step(client, atoms); }, "different parameters"));
            client.set_parameters(classic_parameters());
            EXPECT_LE(part.measure_error(system, step(client, atoms), expected), get_rounding_tolerance());

            // One client exits in the middle of a step, and the others continue.
            client.send(atoms);
            EXPECT_TRUE(throws_error([&] { client.send(atoms); }, "under way"));
            if (odd) return;
            EXPECT_NEAR(client.receive().energy, expected.energy,
                        get_rounding_tolerance() * get_units(system, 0.4).energy);
            EXPECT_TRUE(throws_error([&] { step(client, atoms); }, "shut down"));
        });
    }
}

}  // namespace
}  // namespace ewaldine::test
