// A mesh that is decomposed over ranks.
#include "ranks/ranks.hpp"

namespace ewaldine::test {
namespace {

class Decomposed : public OnRanks {
protected:
    static EwaldResult compute_distributed(DistributedPlan& plan, const Atoms& atoms, const Request& request = {}) {
        return run_with_all_outputs(atoms, request, [&](const Request& full) { return plan.compute(atoms, full); });
    }
};

INSTANTIATE_TEST_SUITE_P(, Decomposed, testing::ValuesIn(all_targets()), target_name);

constexpr std::array kLayouts{Layout::Replicated, Layout::Slabs, Layout::Pencils};

TEST_P(Decomposed, GivesTheOneProcessResultOnAnyRanksLayoutAndTransport) {
    const System system = chains(50, kTriclinic, 1);
    // The second has halos that are wider than a neighbour's subdomain, and ranks whose subdomain is empty.
    const std::array grids{classic_parameters(),
                           Parameters{prolate_parameters().split, prolate_parameters().window, {9, 15, 5}}};
    const std::array expected{compute_on_one_rank(system, grids[0]), compute_on_one_rank(system, grids[1])};
    for (const int count : {1, 2, 3, 4, 7, 12}) {
        run_on_ranks(count, [&](const Ranks& ranks) {
            const std::vector<std::function<int(int)>> owners{
                in_strips(system, count), [&](int atom) { return atom % count; }, in_strips(system, count, {0, 0, 1}),
                [&](int) { return count - 1; }};
            for (const TransportKind transport : list_transports(GetParam().device)) {
                for (const Layout layout : kLayouts) {
                    DistributedPlan plan(ranks, system.lattice(), grids[0], one_thread(), {layout, transport});
                    EXPECT_EQ(plan.layout(), layout);
                    for (int k = 0; k < 2; ++k) {
                        plan.set_parameters(grids[k]);
                        for (const auto& owner : owners) {
                            const Part part(system, ranks.rank(), owner);
                            EXPECT_LE(
                                part.measure_error(system, compute_distributed(plan, part.system.atoms()), expected[k]),
                                get_rounding_tolerance())
                                << count << " ranks, layout " << static_cast<int>(layout) << ", grid " << k;
                        }
                    }
                }
            }
        });
    }
}

TEST_P(Decomposed, RefinesItsMeshAfterAStepThatExceedsTheTolerance) {
    const System system = spaced_charges(200, kTriclinic, 1);
    const Parameters coarse = coarsen_grid(choose(system, {}));
    Plan reference_plan(system.lattice(), coarse, one_thread());
    const EwaldResult expected = compute(reference_plan, system, kMeshTerms);
    run_on_ranks(3, [&](const Ranks& ranks) {
        const Part part(system, ranks.rank(), [](int atom) { return 1 + atom % 2; });
        DistributedPlan plan(ranks, system.lattice(), coarse, one_thread());
        const MaxError first_error =
            part.measure_error(system, compute_distributed(plan, part.system.atoms()), expected);
        EXPECT_TRUE(part.atoms.empty() || first_error > 5e-5) << first_error;
        EXPECT_EQ(plan.parameters().grid, reference_plan.parameters().grid);
        EXPECT_LE(part.measure_error(system, compute_distributed(plan, part.system.atoms()), expected),
                  get_rounding_tolerance());
    });
}

TEST_P(Decomposed, AcceptsGridsOfASinglePoint) {
    const System system = chains(5, kTriclinic, 2);
    run_on_ranks(4, [&](const Ranks& ranks) {
        const Part part(system, ranks.rank(), [](int atom) { return atom % 4; });
        for (const std::array<int, 3> grid : {std::array{1, 1, 1}, {3, 1, 4}, {2, 3, 1}}) {
            const Parameters parameters = Parameters::spme({.alpha = 1, .cutoff = 1, .grid = grid});
            for (const Layout layout : kLayouts) {
                DistributedPlan plan(ranks, system.lattice(), parameters, one_thread(), {layout});
                EXPECT_LE(part.measure_error(system, compute_distributed(plan, part.system.atoms()),
                                             compute_on_one_rank(system, parameters)),
                          get_rounding_tolerance());
            }
        }
    });
}

TEST_P(Decomposed, SupportsStatesDispersionSlabsAndEachTerm) {
    const System base = chains(30, kTriclinic, 3);
    const std::vector weights{0.2, 0.1, 0.3, -0.4, 0.5};
    run_on_ranks(4, [&](const Ranks& ranks) {
        for (const System& system : {base, base.as_dispersion(), base.as_slab(2)}) {
            States states(system, 5, 3);
            const Part part(system, ranks.rank(), in_strips(system, 3));
            States local_states = part.of(states);
            const ChooseOptions choice{.tolerance = 1e-3, .interaction = system.interaction};
            Parameters parameters = choose_parameters(ranks, local_states.atoms(), system.lattice(), choice);
            Plan whole(system.lattice(), parameters, one_thread());
            EXPECT_LE(get_max_error(whole.estimate_error(states.atoms())), 1e-3);

            DistributedPlan plan(ranks, system.lattice(), parameters, one_thread(), {Layout::Pencils});
            for (const Terms terms : {kMeshTerms, Terms::Mesh, Terms::Self | Terms::Background}) {
                const EwaldResult expected = states.compute(whole, weights, {.terms = terms});
                std::vector<double> energies(5);
                const EwaldResult actual = compute_distributed(
                    plan, local_states.atoms(), {.terms = terms, .states = {weights, scalars(energies.data(), 5)}});
                // A charged slab's mesh term is large, and mostly cancels its zero mode.
                const double max_error = get_rounding_tolerance() * (system.open_axis < 0 ? 1 : 10);
                EXPECT_LE(part.measure_error(system, actual, expected), max_error);
                EXPECT_NEAR(energies[3], states.energies[3], max_error * get_units(system, 0.4).energy);
            }
        }
    });
}

TEST_P(Decomposed, TracksMovingAtomsAndCellsReproducibly) {
    const System start = chains(40, kTriclinic, 4);
    const Parameters parameters = choose(start, {.cutoff = 0.6});
    run_on_ranks(3, [&](const Ranks& ranks) {
        std::vector<EwaldResult> last;
        for (const int threads : {1, 2}) {
            PlanOptions options = one_thread();
            options.threads = threads;
            DistributedPlan plan(ranks, start.lattice(), parameters, options, {Layout::Slabs});
            Plan whole(start.lattice(), parameters, one_thread());
            System system = start;
            EwaldResult actual;
            for (int step = 0; step < 5; ++step) {
                system = displace_randomly(system, 0.1, step).deformed(cubic(1.01));
                for (Vector& r : system.positions) r = r + step * system.cell[1];
                EXPECT_EQ(plan.set_cell(system.lattice()), whole.set_cell(system.lattice()));
                const Part part(system, ranks.rank(), in_strips(start, 3));
                actual = compute_distributed(plan, part.system.atoms());
                EXPECT_LE(part.measure_error(system, actual, compute(whole, system, kMeshTerms)),
                          get_rounding_tolerance());
            }
            last.push_back(actual);
        }
        EXPECT_TRUE(is_bitwise_equal(last[0], last[1]));
    });
}

TEST_P(Decomposed, RanksMayRequestDifferentOutputs) {
    const System system = chains(20, kTriclinic, 5);
    const EwaldResult expected = compute_on_one_rank(system, classic_parameters());
    run_on_ranks(2, [&](const Ranks& ranks) {
        const Part part(system, ranks.rank(), in_strips(system, 2));
        DistributedPlan plan(ranks, system.lattice(), classic_parameters(), one_thread());
        std::vector<Vector> forces(part.atoms.size(), {1, 2, 3});
        const Request accumulating_request{
            .forces = vectors(forces[0].data(), forces.size()), .accumulate = true, .energy = false};
        const Result result = plan.compute(part.system.atoms(), ranks.rank() == 0 ? Request{} : accumulating_request);
        const Units units = get_units(system, 0.4);
        EXPECT_NEAR(result.energy, ranks.rank() == 0 ? expected.energy : 0, get_rounding_tolerance() * units.energy);
        EXPECT_LE(length(forces[2] - Vector{1, 2, 3} - ranks.rank() * expected.forces[part.atoms[2]]),
                  get_rounding_tolerance() * units.force);
    });
}

TEST_P(Decomposed, TrafficAndMemoryFallAsRanksAreAdded) {
    const System system = random_charges(4000, kTriclinic, 6);
    const Parameters parameters = Parameters::spme({.alpha = 6, .cutoff = 0.5, .grid = {60, 60, 60}});
    for (const Layout layout : {Layout::Slabs, Layout::Pencils}) {
        Traffic previous_traffic{SIZE_MAX, 0, SIZE_MAX};
        for (const int count : {4, 12}) {
            run_on_ranks(count, [&](const Ranks& ranks) {
                DistributedPlan plan(ranks, system.lattice(), parameters, one_thread(), {layout});
                compute_distributed(plan,
                                    Part(system, ranks.rank(), in_strips(system, count, {0, 0, 1})).system.atoms());
                if (ranks.rank() != 0) return;
                EXPECT_LT(plan.traffic().bytes, previous_traffic.bytes / 4 * 3);
                EXPECT_LT(plan.traffic().grid_bytes, previous_traffic.grid_bytes / 4 * 3);
                EXPECT_GT(plan.traffic().messages, previous_traffic.messages);
                previous_traffic = plan.traffic();
            });
        }
    }
}

TEST_P(Decomposed, ARejectedChangeLeavesEveryRankUnchanged) {
    const System system = chains(20, kTriclinic, 8);
    const Parameters parameters = choose(system, {.cutoff = 0.6});
    const Cell larger(system.cell * cubic(1.3));
    run_on_ranks(3, [&](const Ranks& ranks) {
        const bool odd = ranks.rank() == 1;
        const Part part(system, ranks.rank(), [](int atom) { return atom % 3; });
        DistributedPlan plan(ranks, system.lattice(), parameters, one_thread());
        const EwaldResult before = compute_distributed(plan, part.system.atoms());
        EXPECT_TRUE(
            throws_error([&] { plan.set_cell(odd ? Cell::cube(1e5) : larger); }, "rank 1", ErrorCode::LimitExceeded));
        EXPECT_TRUE(throws_error([&] { plan.set_cell(odd ? system.lattice() : larger); }, "different cells"));
        EXPECT_TRUE(throws_error([&] { plan.set_parameters(odd ? Parameters{} : classic_parameters()); }, "rank 1"));
        EXPECT_TRUE(throws_error([&] { plan.set_parameters(odd ? prolate_parameters() : classic_parameters()); },
                                 "different parameters"));
        EXPECT_EQ(plan.cell(), system.lattice());
        EXPECT_EQ(plan.parameters(), parameters);
        EXPECT_TRUE(is_bitwise_equal(compute_distributed(plan, part.system.atoms()), before));
    });
}

TEST(DecomposedChoice, RejectsTooManyAtomsOnAllRanksBeforeCopyingThem) {
    run_on_ranks(2, [](const Ranks& ranks) {
        const Vector point{};
        const std::size_t count = kMaxAtoms / 2 + 1;
        const Atoms atoms{vectors(point.data(), count, 0), scalars(point.data(), count, 0)};
        EXPECT_TRUE(throws_error([&] { choose_parameters(ranks, atoms, Cell::cube(2)); },
                                 "500000002 atoms on all ranks", ErrorCode::LimitExceeded));
    });
}

TEST_P(Decomposed, AnErrorOnOneRankIsThrownOnAll) {
    const System system = chains(20, kTriclinic, 7);
    const EwaldResult expected = compute_on_one_rank(system, classic_parameters());
    run_on_ranks(3, [&](const Ranks& ranks) {
        const bool odd = ranks.rank() == 1;
        const Part part(system, ranks.rank(), [](int atom) { return atom % 3; });
        const auto make = [&](const Parameters& parameters, const PlanOptions& options, Layout layout) {
            return odd ? DistributedPlan(ranks, system.lattice(), parameters, options, {layout})
                       : DistributedPlan(ranks, system.lattice(), classic_parameters(), one_thread(), {Layout::Slabs});
        };
        EXPECT_TRUE(
            throws_error([&] { make(prolate_parameters(), one_thread(), Layout::Slabs); }, "different parameters"));
        EXPECT_TRUE(
            throws_error([&] { make(classic_parameters(), one_thread(), Layout::Pencils); }, "different options"));
        EXPECT_TRUE(throws_error([&] { make({}, one_thread(), Layout::Slabs); }, "rank 1: the cutoff"));
        EXPECT_TRUE(throws_error([&] { make(classic_parameters(), options(system), Layout::Slabs); },
                                 "rank 1: a mesh over ranks takes no exclusions"));
        EXPECT_TRUE(throws_error([&] { make(classic_parameters(), {.device = Device::cuda(99)}, Layout::Slabs); },
                                 "rank 1", ErrorCode::NoDevice));

        DistributedPlan plan = make(classic_parameters(), one_thread(), Layout::Slabs);
        System invalid = part.system;
        if (odd) invalid.positions[4][0] = NAN;
        EXPECT_TRUE(
            throws_error([&] { compute_distributed(plan, invalid.atoms()); }, "rank 1: the position of atom 4"));
        EXPECT_TRUE(throws_error([&] { choose_parameters(ranks, invalid.atoms(), system.lattice()); },
                                 "rank 1: the position of atom 4"));
        invalid = part.system;
        if (odd) invalid.charges[2] = INFINITY;
        EXPECT_TRUE(throws_error([&] { compute_distributed(plan, invalid.atoms()); }, "rank 1: the charge of atom 2"));
        const Atoms atoms = part.system.atoms();
        EXPECT_TRUE(
            throws_error([&] { plan.compute(atoms, {.terms = odd ? Terms::Mesh : Terms::All}); }, "different terms"));
        EXPECT_TRUE(throws_error([&] { plan.compute(atoms, {.terms = odd ? Terms::Pairs : Terms::All}); },
                                 "stay with the engine"));
        EXPECT_TRUE(throws_error([&] { odd ? plan.set_parameters(classic_parameters()) : void(plan.compute(atoms)); },
                                 "same call"));
        EXPECT_TRUE(throws_error([&] { plan.set_cell(ranks.together([&] { return Cell::cube(odd ? 0 : 2); })); },
                                 "rank 1: cell vector 0"));
        EXPECT_TRUE(throws_error([&] { plan.set_cell(Cell::cube(odd ? 2.1 : 2)); }, "different cells"));
        EXPECT_EQ(plan.cell(), system.lattice());
        EXPECT_LE(part.measure_error(system, compute_distributed(plan, atoms), expected), get_rounding_tolerance());

        System slab = part.system.as_slab(2);
        DistributedPlan thin(ranks, slab.lattice(), choose_parameters(ranks, slab.atoms(), slab.lattice()),
                             one_thread());
        for (Vector& r : slab.positions) r[2] += odd ? 3 : 0;
        EXPECT_TRUE(throws_error([&] { thin.compute(slab.atoms()); }, "greater thickness"));
    });
}

}  // namespace
}  // namespace ewaldine::test
