// Several sets of charges in one call.
#include "support/states.hpp"

#include "support/allocations.hpp"

namespace ewaldine::test {
namespace {

class ChargeStates : public OnEveryTarget {
protected:
    /// Compares with a single-state call for each state, on the same plan.
    static void expect_matches_single_state_runs(Plan& plan, States& states, const std::vector<double>& weights,
                                                 Terms terms = Terms::All) {
        const EwaldResult actual = states.compute(plan, weights, {.terms = terms});
        std::vector<EwaldResult> single_state_results;
        double pairs = 0;
        for (std::size_t k = 0; k < weights.size(); ++k) {
            single_state_results.push_back(compute(plan, states.state(k), terms));
            pairs += weights[k] * single_state_results[k].terms.pairs;
            EXPECT_NEAR(states.energies[k], single_state_results[k].energy,
                        get_rounding_tolerance() * get_units(states.system).energy);
        }
        EXPECT_NEAR(actual.terms.pairs, pairs, get_rounding_tolerance() * get_units(states.system).energy);
        EXPECT_LE(measure_max_error(states.system, actual, weighted_sum(single_state_results, weights)),
                  2 * get_rounding_tolerance());
    }
};

INSTANTIATE_TEST_SUITE_P(, ChargeStates, testing::ValuesIn(all_targets()), target_name);

TEST_P(ChargeStates, MatchTheReferenceInAShearedChargedCellWithExclusions) {
    const System base = chains(8, kTriclinic, 1);
    const std::vector weights{0.2, 0.5, 0.3};
    for (const System& system : {base, base.as_slab(2), base.as_dispersion()}) {
        States states(system, 3, 5);
        const double tolerance = is_single_precision() ? 1e-4 : 1e-8;
        Plan plan = make_plan(system, choose_parameters(states.atoms(), system.lattice(),
                                                        {.tolerance = tolerance,
                                                         .precision = GetParam().precision,
                                                         .interaction = system.interaction,
                                                         .exclusions = system.exclusions}));
        const EwaldResult actual = states.compute(plan, weights);
        std::vector<EwaldResult> expected;
        for (int k = 0; k < 3; ++k) {
            expected.push_back(ewald_sum(states.state(k)));
            EXPECT_NEAR(states.energies[k], expected[k].energy, tolerance * get_units(states.state(k)).energy);
        }
        EXPECT_LE(measure_max_error(system, actual, weighted_sum(expected, weights)), tolerance);
    }
}

TEST_P(ChargeStates, MatchSingleStateRunsForAnyCountWeightsAndTerms) {
    const System system = chains(50, kTriclinic, 2);
    Plan plan = make_plan(system, prolate_parameters());
    const std::vector<std::vector<double>> all_weights{
        {0.7, 0.3}, {1, 0}, {0, 2}, {-1, 1}, {0, 0}, {0.5}, {0.1, 0, 0.3, 0.2, 0.1, 0.4}};
    for (const int stride : {1, 7, 1000}) {
        for (const std::vector<double>& weights : all_weights) {
            SCOPED_TRACE(testing::Message() << "stride " << stride << ", " << testing::PrintToString(weights));
            States states(system, static_cast<int>(weights.size()), stride);
            expect_matches_single_state_runs(plan, states, weights);
        }
    }
    // A whole molecule differs too, so that perturbed atoms exclude each other.
    States states(system, 2, 9);
    for (int i = 4; i < 8; ++i) states.charges[1][i] *= -1;
    for (const Terms terms : {Terms::All, Terms::Mesh, Terms::Pairs, Terms::Self, Terms::Exclusions, Terms::Background})
        expect_matches_single_state_runs(plan, states, {0.5, 0.5}, terms);
    plan.set_exclusions({});
    expect_matches_single_state_runs(plan, states, {0.5, 0.5});
    plan.set_parameters(Parameters::spme({.alpha = 1.2, .cutoff = 2.6, .grid = {11, 9, 13}}));
    expect_matches_single_state_runs(plan, states, {0.5, 0.5});
}

TEST_P(ChargeStates, AtomsOfDifferentStatesMayOverlap) {
    System system = spaced_charges(60, cubic(2), 3);
    system.add(system.positions[10], 0);
    system.add(system.positions[20] + Vector{1e-5, 0, 0}, 0);
    States states(system, 2, 1000);
    std::swap(states.charges[1][10], states.charges[1][60]);
    std::swap(states.charges[1][20], states.charges[1][61]);
    Plan plan = make_plan(system, prolate_parameters());
    states.compute(plan, {0.5, 0.5});
    const std::vector<double> energies = states.energies;
    const EwaldResult actual = states.compute(plan, {0.5, 0.5});
    const std::vector single_state_results{compute(plan, states.state(0)), compute(plan, states.state(1))};
    EwaldResult expected = weighted_sum(single_state_results, {0.5, 0.5});
    expected.potentials = actual.potentials;  // Values near a charge are very large.
    EXPECT_LE(measure_max_error(system, actual, expected), get_rounding_tolerance());
    EXPECT_NEAR(energies[1], single_state_results[1].energy, get_rounding_tolerance() * get_units(system).energy);

    // Within one state they may not, even where its weight is zero.
    for (const double other : {states.charges[0][10], 0.1}) {
        states.charges[1][10] = other;
        EXPECT_TRUE(throws_error([&] { states.compute(plan, {1, 0}); }, "atoms 10 and 60"));
    }
}

TEST_P(ChargeStates, AWeakStateKeepsItsOwnTolerance) {
    const System system = spaced_charges(40, cubic(2), 4);
    States states(system, 2, 1);
    states.charges[1].assign(40, 0);
    states.charges[1][5] = 1e-3;
    Plan plan =
        make_plan(system, choose_parameters(states.atoms(), system.lattice(), {.precision = GetParam().precision}));
    states.compute(plan, {0.5, 0.5});
    EXPECT_NEAR(states.energies[1], ewald_sum(states.state(1)).energy,
                kDefaultTolerance * get_units(states.state(1)).energy);
    EXPECT_LE(get_max_error(plan.estimate_error(states.atoms())), kDefaultTolerance);
}

TEST_P(ChargeStates, ForcesVirialAndWeightsAreDerivatives) {
    if (is_single_precision()) GTEST_SKIP() << "finite differences need double precision";
    States states(chains(12, kTriclinic, 5), 2, 6);
    Plan plan = make_plan(states.system, choose(states.system, {.tolerance = 1e-11}));
    const auto by_lambda = derivative(
        [&](double step) { return std::vector{states.compute(plan, {0.7 - step, 0.3 + step}).energy}; }, 0.01);
    const EwaldResult result = states.compute(plan, {0.7, 0.3});
    EXPECT_NEAR(states.energies[1] - states.energies[0], by_lambda[0], 1e-10 * get_units(states.system).energy);
    const auto energy = [&](const System& changed) {
        States moved = states;
        moved.system = changed;
        plan.set_cell(changed.lattice());
        return moved.compute(plan, {0.7, 0.3}).energy;
    };
    expect_derivatives(states.system, result, energy, 1e-6);
}

TEST_P(ChargeStates, EachHasItsOwnGridsInTheStagedCalls) {
    States states(chains(20, kTriclinic, 6), 3, 4);
    const std::vector weights{0.2, 0.5, 0.3};
    Plan plan = make_plan(states.system, classic_parameters());
    const EwaldResult expected = states.compute(plan, weights, {.terms = Terms::Mesh});
    std::vector<Stages> stages{Stages(plan, 0), Stages(plan, 1), Stages(plan, 2)};
    for (Stages& state : stages) state.spread(states.atoms());
    EXPECT_NE(stages[1].grid(GridKind::Real).data, stages[2].grid(GridKind::Real).data);
    for (Stages& state : stages) state.forward_fft();
    EwaldResult actual = expected;
    for (int k = 0; k < 3; ++k) {
        stages[k].solve();
        EXPECT_NEAR(plan.wait().energy, states.energies[k], get_rounding_tolerance() * get_units(states.system).energy);
        stages[k].inverse_fft();
    }
    for (int k = 0; k < 3; ++k)
        stages[k].gather(vectors(actual.forces[0].data(), actual.forces.size()), {}, k > 0, weights[k]);
    plan.wait();
    EXPECT_LE(measure_max_error(states.system, actual, expected), get_rounding_tolerance());
    EXPECT_TRUE(throws_error([&] { Stages(plan, 3).spread(states.atoms()); }, "no charge state 3"));
}

TEST_P(ChargeStates, AreBitwiseReproducibleAndAllocateNothingInASteadyState) {
    States states(water(), 2, 50);
    const std::vector weights{0.7, 0.3};
    std::vector<EwaldResult> results;
    for (const int threads : {1, 3}) {
        PlanOptions plan_options = options(states.system);
        plan_options.threads = threads;
        Plan plan(states.system.lattice(), classic_parameters(), plan_options);
        results.push_back(states.compute(plan, weights));
        const Atoms atoms = states.atoms();
        plan.compute(atoms, {.states = {weights}});
        const std::size_t before = allocation_count();
        plan.compute(atoms, {.states = {weights}});
        if (GetParam().device.kind == DeviceKind::Cpu) {
            EXPECT_EQ(allocation_count(), before);
        }
    }
    EXPECT_TRUE(is_bitwise_equal(results[0], results[1]));
}

TEST_P(ChargeStates, RejectInvalidInputAndPreserveState) {
    for (const int stride : {1, 10}) {
        States states(spaced_charges(60, cubic(2), 7), 2, stride);
        Plan plan = make_plan(states.system, prolate_parameters());
        const std::vector weights{0.5, 0.5};
        EXPECT_TRUE(throws_error([&] { states.compute(plan, {1}); }, "2 charge states but 1 weights"));
        EXPECT_TRUE(throws_error([&] { states.compute(plan, {1, NAN}); }, "weight is not finite"));
        EXPECT_TRUE(
            throws_error([&] { plan.compute(states.system.atoms(), {.states = {weights}}); }, "0 charge states"));
        std::vector<Vector> forces(60, {1, 2, 3});
        const auto add_forces = [&](States invalid) {
            plan.compute(invalid.atoms(),
                         {.forces = vectors(forces[0].data(), 60), .accumulate = true, .states = {weights}});
        };
        States invalid = states;
        invalid.charges[1][30] = NAN;
        EXPECT_TRUE(throws_error([&] { add_forces(invalid); }, "charge of atom 30"));
        invalid = states;
        invalid.system.positions[40][1] = INFINITY;
        EXPECT_TRUE(throws_error([&] { add_forces(invalid); }, "position of atom 40"));
        EXPECT_EQ(std::ranges::count(forces, Vector{1, 2, 3}), 60);
        expect_matches_single_state_runs(plan, states, weights);
        if (stride == 1) continue;
        states.charges[1][33] += 0.1;
        EXPECT_TRUE(throws_error([&] { states.compute(plan, weights, {.states = {.same_atoms_differ = true}}); },
                                 "atom 33 differs"));
        expect_matches_single_state_runs(plan, states, weights);
    }
}

}  // namespace
}  // namespace ewaldine::test
