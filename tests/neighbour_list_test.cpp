// A plan that keeps its neighbour lists, against a new plan without a skin, under seeded random changes.
#include <algorithm>
#include <cmath>

#include "support/allocations.hpp"
#include "support/lennard_jones_sum.hpp"
#include "support/states.hpp"

namespace ewaldine::test {
namespace {

class NeighbourLists : public OnEveryTarget {
protected:
    static constexpr double kSkin = 0.12;
    static constexpr Terms kRealSpace = Terms::Pairs | Terms::Exclusions;

    static Plan create_plan(const LennardJonesSystem& source, double skin, int thread_count = 0) {
        Parameters parameters = prolate_parameters();
        parameters.skin = skin;
        PlanOptions plan_options = options(source.system);
        plan_options.threads = thread_count;
        plan_options.lennard_jones = source.get_term();
        return {source.system.lattice(), parameters, plan_options};
    }

    /// Both terms are smooth at their cutoffs, so rounding there cannot fail a comparison. Double precision still
    /// resolves any missed pair.
    static LennardJonesSystem create_system(int atom_count, const Matrix& cell) {
        LennardJonesSystem source(spaced_charges(atom_count, cell, 3), ParameterKind::Table);
        source.add_bonded_pairs();
        source.set_modifier(Modifier::ForceSwitch);
        return source;
    }

    static void expect_new_plan_agrees(Plan& plan, const LennardJonesSystem& source) {
        const System& system = source.system;
        Plan new_plan = create_plan(source, 0);
        EXPECT_LE(measure_max_error(system, compute(plan, system, kRealSpace), compute(new_plan, system, kRealSpace)),
                  get_rounding_tolerance());
        EXPECT_TRUE(is_near(compute_all_outputs(plan, system.atoms()), compute_all_outputs(new_plan, system.atoms()),
                            get_lennard_jones_tolerance(GetParam().precision)));
    }
};

INSTANTIATE_TEST_SUITE_P(, NeighbourLists, testing::ValuesIn(all_targets()), target_name);

/// Moves atoms back and forth along straight lines, and makes one other change in most steps.
class RandomTrajectory {
public:
    RandomTrajectory(const System& start, std::uint64_t seed) : start_(start), random_(seed) {
        for (int i = 0; i < start.size(); ++i) directions_.push_back(random_.direction());
    }

    const System& advance() {
        const auto get_random_atom = [&] { return static_cast<int>(random_.uniform(0, start_.size())); };
        const double choice = random_.uniform();
        if (choice < 0.2) {
            for (int i = 0; i < start_.size(); ++i) {
                Vector wraps = random_.in_cube(-2, 2);
                for (double& count : wraps) count = std::round(count);
                start_.positions[i] = start_.positions[i] + wraps * start_.cell;
            }
        } else if (choice < 0.45) {
            Matrix deformation = cubic(1);
            for (Vector& row : deformation) row = row + random_.in_cube(-0.012, 0.012);
            start_ = start_.deformed(deformation);
        } else if (choice < 0.55) {
            std::swap(start_.positions[get_random_atom()], start_.positions[get_random_atom()]);
        } else if (choice < 0.7) {
            for (int k = 0; k < 4; ++k) start_.charges[get_random_atom()] = k % 2 * random_.uniform(-1, 1);
        }
        current_ = start_;
        const double distance = 0.05 * std::sin(0.4 * ++step_);
        for (int i = 0; i < start_.size(); ++i) current_.positions[i] = start_.positions[i] + distance * directions_[i];
        return current_;
    }

private:
    System start_;
    System current_;
    Random random_;
    std::vector<Vector> directions_;
    int step_ = 0;
};

TEST_P(NeighbourLists, MissNoPairUnderRandomChanges) {
    // The cells range from several cutoffs wide to less than one.
    const std::array<std::pair<int, Matrix>, 4> cases{
        {{400, kTriclinic * cubic(1.5)}, {120, kTriclinic}, {60, diagonal(1.1, 1.7, 2.4)}, {40, diagonal(0.6, 3, 2)}}};
    constexpr int kStepCount = 30;
    for (const auto& [atom_count, cell] : cases) {
        LennardJonesSystem source = create_system(atom_count, cell);
        for (int i = 0; i < atom_count; i += 3) source.system.charges[i] = 0;
        Plan plan = create_plan(source, kSkin);
        RandomTrajectory trajectory(source.system, atom_count);
        for (int step = 0; step < kStepCount && !HasFailure(); ++step) {
            SCOPED_TRACE(testing::Message() << atom_count << " atoms, step " << step);
            source.system = trajectory.advance();
            plan.set_cell(source.system.lattice());
            expect_new_plan_agrees(plan, source);
        }
        if (atom_count < 400) continue;
        EXPECT_LT(plan.statistics().list_builds, 2 * kStepCount / 3);
        EXPECT_LT(plan.statistics().lennard_jones_list_builds, 2 * kStepCount / 3);
    }
}

TEST_P(NeighbourLists, AreRebuiltBeforeTwoAtomsCloseTheSkin) {
    for (const double cutoff : {0.7, 0.9}) {
        LennardJonesSystem source({cubic(4), {{}, {}}, {1, -1}}, ParameterKind::FewGeometric);
        Plan plan = create_plan(source, kSkin);
        for (int step = 0; step < 20; ++step) {
            const double half_distance = (cutoff + kSkin) / 2 + 0.001 - 0.007 * step;
            source.system.positions = {{half_distance, 1, 2}, {-half_distance, 1, 2}};
            expect_new_plan_agrees(plan, source);
        }
    }
}

TEST_P(NeighbourLists, SurviveRewrappingAndSmallStrains) {
    LennardJonesSystem source = create_system(400, kTriclinic * cubic(1.5));
    Plan plan = create_plan(source, kSkin);
    Random random(1);
    for (int step = 0; step < 4; ++step) {
        source.system = displace_randomly(source.system.deformed(cubic(0.998)), 0.004, step);
        for (Vector& position : source.system.positions)
            position = position + std::round(random.uniform(-1, 1)) * source.system.cell[step % 3];
        plan.set_cell(source.system.lattice());
        expect_new_plan_agrees(plan, source);
    }
    EXPECT_EQ(plan.statistics().list_builds, 1);
    EXPECT_EQ(plan.statistics().lennard_jones_list_builds, 1);
}

TEST_P(NeighbourLists, AreKeptAgainAfterUnrelatedPositions) {
    LennardJonesSystem source = create_system(200, kTriclinic * cubic(1.2));
    Plan plan = create_plan(source, kSkin);
    const auto count_builds = [&](double step_length) {
        const Statistics before = plan.statistics();
        for (int step = 0; step < 6; ++step) {
            for (Vector& position : source.system.positions) position[0] += step_length;
            compute(plan, source.system);
        }
        expect_new_plan_agrees(plan, source);
        return std::max(plan.statistics().list_builds - before.list_builds,
                        plan.statistics().lennard_jones_list_builds - before.lennard_jones_list_builds);
    };
    EXPECT_EQ(count_builds(0.3), 6);
    EXPECT_LE(count_builds(0.001), 1);
}

TEST_P(NeighbourLists, AnExclusionFollowsTheNearestImage) {
    LennardJonesSystem source({cubic(1.2), {{}, {}}, {1, -1}, {{0, 1}}}, ParameterKind::FewGeometric);
    Plan plan = create_plan(source, kSkin);
    for (const double x : {0.59, 0.595, 0.61, 0.59}) {
        source.system.positions[1][0] = x;
        expect_new_plan_agrees(plan, source);
    }
}

TEST_P(NeighbourLists, FollowNewExclusionsAndAtomCounts) {
    LennardJonesSystem source = create_system(200, kTriclinic);
    Plan plan = create_plan(source, kSkin);
    expect_new_plan_agrees(plan, source);
    source.system.exclusions.resize(source.system.exclusions.size() / 2);
    plan.set_exclusions(source.system.exclusions);
    expect_new_plan_agrees(plan, source);

    plan.set_exclusions({});
    for (const int atom_count : {200, 150, 200}) {
        System subset{source.system.cell};
        for (int i = 0; i < atom_count; ++i) subset.add(source.system.positions[i], source.system.charges[i]);
        const LennardJonesSystem resized(subset, ParameterKind::Table);
        plan.set_lennard_jones(resized.get_term());
        expect_new_plan_agrees(plan, resized);
    }
}

TEST_P(NeighbourLists, FollowThePerturbedAtoms) {
    const LennardJonesSystem source = create_system(200, kTriclinic);
    Plan plan = create_plan(source, kSkin);
    for (const int stride : {11, 11, 13, 1000}) {
        States states(displace_randomly(source.system, 0.005, stride), 2, stride);
        Plan new_plan = create_plan(source, 0);
        EXPECT_LE(measure_max_error(states.system, states.compute(plan, {0.3, 0.7}, {.terms = kRealSpace}),
                                    states.compute(new_plan, {0.3, 0.7}, {.terms = kRealSpace})),
                  get_rounding_tolerance());
    }
}

TEST_P(NeighbourLists, ProbesSeeAtomsThatMovedSinceTheBuild) {
    // At the far end of this cell, a strain that keeps the list moves the atoms by several skins.
    LennardJonesSystem source = create_system(200, kTriclinic);
    System probes = random_charges(300, kTriclinic, 5);
    for (System* system : {&source.system, &probes}) {
        system->cell[2] = 20 * kTriclinic[2];
        for (Vector& position : system->positions) position = position + 18 * kTriclinic[2];
    }
    const Matrix deformation = cubic(1.01);
    probes = probes.deformed(deformation);
    const System moved = displace_randomly(source.system, 0.02, 1).deformed(deformation);
    const auto compute_potentials = [&](Plan& plan) {
        std::vector<double> potentials(probes.size(), NAN);
        plan.set_cell(moved.lattice());
        compute(plan, moved.atoms(),
                {.terms = Terms::Pairs,
                 .probes = {.positions = probes.atoms().positions,
                            .potentials = scalars(potentials.data(), potentials.size())}});
        return potentials;
    };
    Plan plan = create_plan(source, kSkin);
    compute(plan, source.system, Terms::Pairs);
    Plan new_plan = create_plan(source, 0);
    const std::vector<double> actual = compute_potentials(plan);
    const std::vector<double> expected = compute_potentials(new_plan);
    EXPECT_EQ(plan.statistics().list_builds, 1);
    const double tolerance = get_rounding_tolerance() * get_units(moved).potential;
    for (int i = 0; i < probes.size(); ++i)
        ASSERT_NEAR(actual[i], expected[i], tolerance + get_rounding_tolerance() * std::abs(expected[i]))
            << "probe " << i;
}

TEST_P(NeighbourLists, ClosePairsKeepTheirSeparationOnAKeptList) {
    System system{diagonal(3, 3, 900), {{1, 1, 800}, {1.02, 1, 800}}, {1, 1}};
    Parameters parameters = prolate_parameters();
    parameters.skin = kSkin;
    Plan plan = make_plan(system, parameters);
    for (const double distance : {1e-2, 1e-4, 1e-7}) {
        system.positions[1] = {1, 1, 800 + distance};
        const double expected = kCoulombConstant / std::pow(system.positions[1][2] - 800, 2);
        EXPECT_NEAR(compute(plan, system, Terms::Pairs).forces[1][2] / expected, 1, 1e-4) << distance;
    }
    system.positions[1] = system.positions[0];
    EXPECT_TRUE(throws_error([&] { compute(plan, system, Terms::Pairs); }, "atoms 0 and 1"));
}

TEST_P(NeighbourLists, InvalidPositionsAreRefusedOnAKeptList) {
    LennardJonesSystem source = create_system(200, kTriclinic);
    Plan plan = create_plan(source, kSkin);
    for (const double value : {1.0 * NAN, 1.0 * INFINITY, 1e300}) {
        expect_new_plan_agrees(plan, source);
        System invalid = source.system;
        invalid.positions[16][1] = value;
        for (const Terms terms : {Terms::Pairs, Terms::LennardJones})
            EXPECT_TRUE(throws_error([&] { compute(plan, invalid, terms); }, "position of atom 16"));
    }
}

TEST_P(NeighbourLists, OneSequenceOfCallsGivesTheSameBitsAfterAResetAndOnAnyThreadCount) {
    const LennardJonesSystem source = create_system(600, kTriclinic * cubic(1.7));
    const auto run_trajectory = [&](Plan& plan) {
        RandomTrajectory trajectory(source.system, 1);
        std::vector<EwaldResult> results;
        for (int step = 0; step < 8; ++step) {
            const System& system = trajectory.advance();
            plan.set_cell(system.lattice());
            results.push_back(compute(plan, system));
        }
        return results;
    };
    Plan serial_plan = create_plan(source, kSkin, 1);
    const std::vector<EwaldResult> expected = run_trajectory(serial_plan);
    serial_plan.reset_neighbour_lists();
    Plan parallel_plan = create_plan(source, kSkin, 3);
    for (Plan* plan : {&serial_plan, &parallel_plan}) {
        const std::vector<EwaldResult> actual = run_trajectory(*plan);
        for (std::size_t step = 0; step < actual.size(); ++step)
            EXPECT_TRUE(is_bitwise_equal(actual[step], expected[step])) << "step " << step;
    }
}

TEST_P(NeighbourLists, AListOfVeryManyPairsGivesTheSameSumsOnEveryCall) {
    // Every atom is within the cutoff of 19,000 images of atoms, which exceeds the memory that a list may take.
    const System system = spaced_charges(600, cubic(0.46), 4);
    Parameters parameters = prolate_parameters();
    parameters.skin = kSkin;
    Plan plan = make_plan(system, parameters);
    const EwaldResult expected = compute(plan, system, Terms::Pairs);
    for (int call = 0; call < 2; ++call) {
        EXPECT_LE(measure_max_error(system, compute(plan, system, Terms::Pairs), expected), get_rounding_tolerance());
    }
}

TEST_P(NeighbourLists, RebuildingAllocatesNothing) {
    if (!can_count_allocations()) GTEST_SKIP() << "allocations cannot be counted in this build";
    const LennardJonesSystem source = create_system(600, kTriclinic * cubic(1.7));
    Plan plan = create_plan(source, kSkin);
    std::vector<Vector> forces = compute(plan, source.system).forces;
    const Request request{.forces = vectors(forces[0].data(), forces.size())};
    System system = source.system;
    plan.compute(system.atoms(), request);
    const long before = allocation_count();
    for (int step = 0; step < 6; ++step) {
        for (Vector& position : system.positions) position[step % 3] += 0.1;
        plan.compute(system.atoms(), request);
    }
    EXPECT_EQ(allocation_count() - before, 0);
    EXPECT_EQ(plan.statistics().list_builds, 7);
}

}  // namespace
}  // namespace ewaldine::test
