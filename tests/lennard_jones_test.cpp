// The Lennard-Jones term against a direct sum over periodic images.
#include <algorithm>
#include <cmath>

#include "support/lennard_jones_sum.hpp"
#include "support/states.hpp"

namespace ewaldine::test {
namespace {

class LennardJonesTerm : public OnEveryTarget {
protected:
    static double get_tolerance() { return get_lennard_jones_tolerance(GetParam().precision); }
    /// A dispersion mesh takes the tolerance of the Coulomb parameters.
    static double get_mesh_tolerance() { return is_single_precision() ? 2e-5 : 1e-8; }

    static Plan make_plan(const LennardJonesSystem& source, const Parameters& parameters = prolate_parameters()) {
        PlanOptions plan_options = options(source.system);
        plan_options.lennard_jones = source.get_term();
        return {source.system.lattice(), parameters, plan_options};
    }

    static testing::AssertionResult matches_direct_sum(Plan& plan, const LennardJonesSystem& source) {
        const bool has_mesh = source.options.long_range == LongRange::Mesh;
        return is_near(compute_all_outputs(plan, source.system.atoms()), sum_lennard_jones(source),
                       std::max(get_tolerance(), has_mesh ? get_mesh_tolerance() : 0));
    }

    static testing::AssertionResult matches_direct_sum(const LennardJonesSystem& source) {
        const bool has_mesh = source.options.long_range == LongRange::Mesh;
        Plan plan = make_plan(
            source, has_mesh ? choose(source.system, {.tolerance = get_mesh_tolerance()}) : prolate_parameters());
        return matches_direct_sum(plan, source);
    }
};

INSTANTIATE_TEST_SUITE_P(, LennardJonesTerm, testing::ValuesIn(all_targets()), target_name);

/// Three quarters of its atoms have a term, so the kinds with many parameter sets have more than 48.
LennardJonesSystem make_bonded_system(ParameterKind kind = ParameterKind::FewLorentzBerthelot, int atom_count = 160,
                                      const Matrix& cell = kTriclinic) {
    LennardJonesSystem source(spaced_charges(atom_count, cell, 1), kind);
    source.add_bonded_pairs();
    return source;
}

TEST_P(LennardJonesTerm, TwoAtomsHaveTheTextbookValues) {
    const std::array sigma{0.2, 0.4};
    const std::array epsilon{0.25, 1.0};
    PlanOptions plan_options = options({});
    plan_options.lennard_jones = {.sigma = sigma, .epsilon = epsilon, .cutoff = 1};
    Plan plan(Cell(cubic(3)), prolate_parameters(), plan_options);
    for (const auto& [distance, energy, force] :
         {std::array{0.3, 0.0, 40.0}, {0.3 * std::pow(2, 1.0 / 6), -0.5, 0}, {1.001, 0, 0}}) {
        const System system{cubic(3), {{-0.1, 1, 1}, {distance - 0.1, 1, 1}}, {0, 0}};
        const LennardJonesResult result = compute_all_outputs(plan, system.atoms());
        EXPECT_NEAR(result.sums.energy, energy, 2 * get_tolerance());
        EXPECT_NEAR(result.forces[1][0], force, 40 * get_tolerance());
    }
}

TEST_P(LennardJonesTerm, MatchesWithEveryParameterKindAndModifier) {
    for (const ParameterKind kind : kParameterKinds) {
        LennardJonesSystem source = make_bonded_system(kind);
        source.options.long_range = LongRange::Tail;
        for (const Modifier modifier : kModifiers) {
            SCOPED_TRACE(testing::Message()
                         << "kind " << static_cast<int>(kind) << ", modifier " << static_cast<int>(modifier));
            source.set_modifier(modifier);
            const LennardJonesResult expected = sum_lennard_jones(source);
            Plan plan = make_plan(source);
            const Atoms atoms = source.system.atoms();
            EXPECT_TRUE(is_near(compute_all_outputs(plan, atoms), expected, get_tolerance()));

            // Each smaller set of outputs may have a kernel of its own.
            LennardJonesResult actual{.sums = expected.sums, .forces = std::vector<Vector>(source.system.size())};
            Request request{.forces = vectors(actual.forces[0].data(), actual.forces.size()),
                            .energy = false,
                            .terms = Terms::LennardJones};
            EXPECT_EQ(plan.compute(atoms, request).energy, 0);
            EXPECT_TRUE(is_near(actual, expected, get_tolerance())) << "forces alone";
            request.energy = true;
            actual.sums.energy = plan.compute(atoms, request).energy;
            EXPECT_TRUE(is_near(actual, expected, get_tolerance())) << "forces and energy";
            actual.sums.energy = plan.compute(atoms, {.terms = Terms::LennardJones}).energy;
            actual.sums.virial =
                plan.compute(atoms, {.energy = false, .virial = true, .terms = Terms::LennardJones}).virial;
            EXPECT_TRUE(is_near(actual, expected, get_tolerance())) << "energy alone, and virial alone";
        }
    }
}

TEST_P(LennardJonesTerm, MatchesInEveryKindOfCell) {
    const Matrix left_handed{kTriclinic[1], kTriclinic[0], kTriclinic[2]};
    for (const auto& [atom_count, cell] : {std::pair{3, cubic(0.45)},
                                           {6, kTriclinic * cubic(0.3)},
                                           {25, diagonal(0.4, 0.9, 4)},
                                           {160, left_handed},
                                           {1000, diagonal(3, 4, 5)}}) {
        for (const ParameterKind kind : {ParameterKind::ManyLorentzBerthelot, ParameterKind::Table})
            EXPECT_TRUE(matches_direct_sum(make_bonded_system(kind, atom_count, cell))) << atom_count << " atoms";
    }
    LennardJonesSystem source = make_bonded_system();
    const LennardJonesResult expected = sum_lennard_jones(source);
    source.system.cell = Matrix{{{1, 0, 0}, {1, 1, 0}, {0, 2, 1}}} * kTriclinic;
    source.system.positions[5] = source.system.positions[5] + Vector{3, -7, 0} * kTriclinic;
    Plan skewed = make_plan(source);
    EXPECT_TRUE(is_near(compute_all_outputs(skewed, source.system.atoms()), expected, get_tolerance()));

    source = make_bonded_system(ParameterKind::Table, 60, cubic(1.5));
    source.system.cell = cubic(12);
    EXPECT_TRUE(matches_direct_sum(source)) << "all atoms in one corner";
}

TEST_P(LennardJonesTerm, OneAtomInteractsWithItsImages) {
    LennardJonesSystem source({cubic(0.3), {{0, -1e-20, 0.3}}, {0}}, ParameterKind::FewGeometric);
    Plan plan = make_plan(source);
    LennardJonesResult actual = compute_all_outputs(plan, source.system.atoms());
    EXPECT_LE(length(actual.forces[0]), get_tolerance() * std::abs(actual.sums.virial[0][0]) / 0.3);
    actual.forces.clear();
    EXPECT_TRUE(is_near(actual, sum_lennard_jones(source), get_tolerance()));
}

TEST_P(LennardJonesTerm, ItsCutoffIsIndependentOfCoulombs) {
    for (const double cutoff : {0.35, 2.6}) {
        LennardJonesSystem source = make_bonded_system(ParameterKind::FewGeometric, 100);
        source.options.cutoff = cutoff;
        EXPECT_TRUE(matches_direct_sum(source)) << "cutoff " << cutoff;
    }
}

TEST_P(LennardJonesTerm, ASlabHasNoImagesAlongItsOpenAxis) {
    for (const auto& [axis, cutoff] : {std::pair{0, 0.7}, {1, 0.7}, {2, 3.5}}) {
        LennardJonesSystem source(spaced_charges(30, kTriclinic * cubic(0.6), 2).as_slab(axis), ParameterKind::Table);
        source.add_bonded_pairs();
        source.options.cutoff = cutoff;
        source.set_modifier(Modifier::ForceSwitch);
        // The last cutoff exceeds the gap between the slab's images on the Coulomb grid.
        Parameters parameters = Parameters::spme({.alpha = 9, .cutoff = 0.3, .grid = {16, 16, 16}});
        parameters.slab = {axis, 1.5, 3.6};
        Plan plan = make_plan(source, parameters);
        EXPECT_TRUE(matches_direct_sum(plan, source)) << "axis " << axis;
    }
}

TEST_P(LennardJonesTerm, TheMeshGivesTheLatticeSum) {
    int case_index = 0;
    for (const ParameterKind kind : kParameterKinds) {
        const bool has_many = kind == ParameterKind::ManyLorentzBerthelot || kind == ParameterKind::ManyGeometric;
        LennardJonesSystem source =
            make_bonded_system(kind, has_many ? 66 : 16, kTriclinic * cubic(has_many ? 0.75 : 0.5));
        source.options.long_range = LongRange::Mesh;
        source.options.cutoff = 1.2;
        source.set_modifier(case_index++ % 2 == 0 ? Modifier::None : Modifier::PotentialShift);
        EXPECT_TRUE(matches_direct_sum(source)) << "kind " << static_cast<int>(kind);
    }
    LennardJonesSystem slab(spaced_charges(20, kTriclinic * cubic(0.5), 3).as_slab(1), ParameterKind::Table);
    slab.options.long_range = LongRange::Mesh;
    slab.options.cutoff = 1.6;
    EXPECT_TRUE(matches_direct_sum(slab)) << "slab";
}

TEST_P(LennardJonesTerm, TheMeshTakesExplicitParametersAndFollowsChanges) {
    LennardJonesSystem source = make_bonded_system(ParameterKind::FewLorentzBerthelot, 24, cubic(1.1));
    source.options.long_range = LongRange::Mesh;
    source.options.mesh_parameters = Parameters::spme({7, 0.7, {48, 48, 48}, 10, Interaction::Dispersion});
    Plan plan = make_plan(source);
    EXPECT_TRUE(matches_direct_sum(plan, source));
    source.system = apply_strain(source.system, 0, 1, 0.05);
    plan.set_cell(source.system.lattice());
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "new cell";
    source.system.exclusions.clear();
    plan.set_exclusions({});
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "new exclusions";

    LennardJonesResult result = compute_all_outputs(plan, source.system.atoms());
    const LennardJonesResult expected = result;
    result.sums.virial = {};
    for (const Matrix& virial : result.atom_virials) {
        for (int a = 0; a < 3; ++a) result.sums.virial[a] = result.sums.virial[a] + virial[a];
    }
    EXPECT_TRUE(is_near(result, expected, get_tolerance())) << "the sum of atom_virials";
}

TEST_P(LennardJonesTerm, ChosenMeshParametersFollowThePlans) {
    LennardJonesSystem source = make_bonded_system(ParameterKind::FewLorentzBerthelot, 12, cubic(0.9));
    source.options.long_range = LongRange::Mesh;
    Plan plan = make_plan(source);
    const System start = source.system;
    // The second cell needs a new grid, and the third a new split.
    for (const double scale : {1.0, 1.05, 1.6}) {
        source.system = start.deformed(cubic(scale));
        plan.set_cell(source.system.lattice());
        EXPECT_TRUE(is_near(compute_all_outputs(plan, source.system.atoms()), sum_lennard_jones(source),
                            10 * kDefaultTolerance))
            << "scale " << scale;
    }
    source.system = start;
    plan.set_cell(start.lattice());
    plan.set_parameters(choose(start, {.tolerance = get_mesh_tolerance()}));
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "a tighter tolerance";

    source.system = start.as_slab(2);
    source.options.cutoff = 1.6;
    plan = make_plan(source, choose(source.system, {.tolerance = get_mesh_tolerance()}));
    compute_all_outputs(plan, source.system.atoms());
    source.system.positions[0][2] += 2;
    plan.set_parameters(choose(source.system, {.tolerance = get_mesh_tolerance()}));
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "a thicker slab";
}

TEST_P(LennardJonesTerm, AddsToTheCoulombTerms) {
    for (const LongRange long_range : {LongRange::Tail, LongRange::Mesh}) {
        LennardJonesSystem source = make_bonded_system();
        source.options.long_range = long_range;
        for (double& charge : source.system.charges) charge *= 0.1;
        const Atoms atoms = source.system.atoms();
        Plan plan = make_plan(source);
        Plan coulomb_plan = OnEveryTarget::make_plan(source.system, prolate_parameters());
        const LennardJonesResult coulomb = compute_all_outputs(coulomb_plan, atoms, {});
        const LennardJonesResult alone = compute_all_outputs(plan, atoms);
        const LennardJonesResult expected = add_scaled(coulomb, 1, alone);
        EXPECT_TRUE(is_near(compute_all_outputs(plan, atoms, {}), expected, get_tolerance()));
        const Terms coulomb_terms = Terms::Mesh | Terms::Pairs | Terms::Self | Terms::Exclusions | Terms::Background;
        EXPECT_TRUE(is_near(compute_all_outputs(plan, atoms, {.terms = coulomb_terms}), coulomb, get_tolerance()));

        EwaldResult with_term = compute(plan, source.system);
        const EwaldResult without_term = compute(coulomb_plan, source.system);
        EXPECT_LE(compute_errors(source.system, atom_spacing(source.system), with_term, without_term).potential,
                  get_tolerance());
        EXPECT_EQ(compute(plan, source.system, Terms::LennardJones).potentials,
                  std::vector<double>(source.system.size()));

        for (const auto& [terms, overwritten] : {std::pair{Terms::All, &expected}, {Terms::LennardJones, &alone}}) {
            const LennardJonesResult ones =
                compute_all_outputs(plan, atoms, {.accumulate = true, .terms = Terms::None}, 1);
            EXPECT_EQ(ones.atom_energies[0], 1);
            EXPECT_TRUE(is_near(compute_all_outputs(plan, atoms, {.accumulate = true, .terms = terms}, 1),
                                add_scaled(*overwritten, 1, ones), get_tolerance()))
                << "accumulate";
        }
    }
}

TEST_P(LennardJonesTerm, EveryChargeStateHasTheTerm) {
    for (const auto& [long_range, stride] :
         {std::pair{LongRange::Tail, 40}, {LongRange::Mesh, 1}, {LongRange::Mesh, 40}}) {
        LennardJonesSystem source = make_bonded_system();
        source.options.long_range = long_range;
        for (double& charge : source.system.charges) charge *= 0.1;
        States states(source.system, 3, stride);
        const std::vector weights{0.9, -0.2, 0.6};
        std::vector<double> energies(3, NAN);
        Plan plan = make_plan(source);
        const LennardJonesResult actual =
            compute_all_outputs(plan, states.atoms(), {.states = {weights, scalars(energies.data(), 3)}});
        LennardJonesResult expected = add_scaled(actual, -1, actual);
        for (std::size_t k = 0; k < weights.size(); ++k) {
            const LennardJonesResult state = compute_all_outputs(plan, states.state(k).atoms(), {});
            expected = add_scaled(expected, weights[k], state);
            LennardJonesResult with_state_energy = state;
            with_state_energy.sums.energy = energies[k];
            EXPECT_TRUE(is_near(with_state_energy, state, get_tolerance())) << "state " << k;
        }
        EXPECT_TRUE(is_near(actual, expected, get_tolerance())) << "stride " << stride;
    }
}

TEST_P(LennardJonesTerm, ForcesAndVirialAreDerivativesOfTheEnergy) {
    if (is_single_precision()) GTEST_SKIP() << "finite differences need double precision";
    for (const Modifier modifier : {Modifier::PotentialSwitch, Modifier::ForceSwitch}) {
        LennardJonesSystem source = make_bonded_system(ParameterKind::Table, 60, kTriclinic * cubic(0.75));
        source.set_modifier(modifier);
        source.options.long_range = LongRange::Tail;
        Plan plan = make_plan(source);
        const auto compute_energy = [&](const System& system) {
            plan.set_cell(system.lattice());
            return plan.compute(system.atoms(), {.terms = Terms::LennardJones}).energy;
        };
        expect_derivatives(source.system, compute(plan, source.system, Terms::LennardJones), compute_energy, 1e-9,
                           4e-5);
    }
}

TEST_P(LennardJonesTerm, NoPairIsMissedAsAtomsAndCellChange) {
    for (const std::optional<double> skin : {std::optional<double>{}, {0.0}, {0.2}}) {
        LennardJonesSystem source = make_bonded_system();
        source.options.long_range = LongRange::Tail;
        Parameters parameters = prolate_parameters();
        parameters.skin = skin;
        Plan plan = make_plan(source, parameters);
        const System start = source.system;
        for (int step = 0; step < 24; ++step) {
            // The atoms move, then the cell shrinks, then it also shears, and then the atoms are permuted.
            const System moved = apply_shear_wave(start, 0.014 * std::min(step, 11));
            source.system = apply_strain(moved.deformed(cubic(1 - 0.01 * std::max(step - 11, 0))), 0, 2,
                                         0.01 * std::max(step - 17, 0));
            if (step == 22) std::ranges::reverse(source.system.positions);
            plan.set_cell(source.system.lattice());
            ASSERT_TRUE(matches_direct_sum(plan, source)) << "step " << step << ", skin " << skin.value_or(NAN);
        }
    }
}

TEST_P(LennardJonesTerm, ListsAreKeptUntilTheyAreReset) {
    const LennardJonesSystem source = make_bonded_system();
    Parameters parameters = prolate_parameters();
    parameters.skin = 0.1;
    Plan plan = make_plan(source, parameters);
    for (int step = 0; step < 4; ++step) compute(plan, displace_randomly(source.system, 0.005, step));
    EXPECT_EQ(plan.statistics().list_builds, 1);
    EXPECT_EQ(plan.statistics().lennard_jones_list_builds, 1);

    plan.reset_neighbour_lists();
    Plan new_plan = make_plan(source, parameters);
    for (int step = 4; step < 7; ++step) {
        const System system = displace_randomly(source.system, 0.005, step);
        EXPECT_TRUE(is_bitwise_equal(compute(plan, system), compute(new_plan, system))) << "step " << step;
    }
    EXPECT_EQ(plan.statistics().list_builds, 2);
    EXPECT_EQ(plan.statistics().lennard_jones_list_builds, 2);
}

TEST_P(LennardJonesTerm, ALivePlanTakesNewParameters) {
    LennardJonesSystem source = make_bonded_system();
    Plan plan = OnEveryTarget::make_plan(source.system, prolate_parameters());
    const EwaldResult coulomb = compute(plan, source.system);
    for (const ParameterKind kind : {ParameterKind::Table, ParameterKind::ManyGeometric}) {
        source = make_bonded_system(kind);
        source.options.cutoff = kind == ParameterKind::Table ? 0.6 : 1;
        plan.set_lennard_jones(LennardJonesSystem(source).get_term());
        EXPECT_TRUE(matches_direct_sum(plan, source));
    }
    plan.set_parameters(classic_parameters());
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "new Coulomb parameters";
    plan.set_parameters(prolate_parameters());
    plan.set_exclusions({});
    const std::vector<Exclusion> exclusions = std::exchange(source.system.exclusions, {});
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "no exclusions";
    plan.set_exclusions(exclusions);
    plan.set_lennard_jones({});
    EXPECT_LE(measure_max_error(source.system, compute(plan, source.system), coulomb), get_tolerance());

    source = make_bonded_system(ParameterKind::FewGeometric, 40);
    plan.set_exclusions(source.system.exclusions);
    plan.set_lennard_jones(source.get_term());
    EXPECT_TRUE(matches_direct_sum(plan, source)) << "fewer atoms";
}

TEST_P(LennardJonesTerm, WorksInSiUnits) {
    constexpr double kMetre = 1e-9;
    constexpr double kJoule = 1.66e-21;
    for (const ParameterKind kind : kParameterKinds) {
        LennardJonesSystem source = make_bonded_system(kind, 80);
        source.system = source.system.deformed(cubic(kMetre));
        for (double& sigma : source.sigma) sigma *= kMetre;
        for (double& epsilon : source.epsilon) epsilon *= kJoule;
        for (double& c6 : source.c6) c6 *= kJoule * std::pow(kMetre, 6);
        for (double& c12 : source.c12) c12 *= kJoule * std::pow(kMetre, 12);
        for (auto& [i, j, c6, c12] : source.listed_pairs) {
            c6 *= kJoule * std::pow(kMetre, 6);
            c12 *= kJoule * std::pow(kMetre, 12);
        }
        source.options.cutoff *= kMetre;
        source.options.long_range = LongRange::Tail;
        source.set_modifier(Modifier::ForceSwitch);
        Parameters parameters = prolate_parameters();
        parameters.split.cutoff *= kMetre;
        Plan plan = make_plan(source, parameters);
        EXPECT_TRUE(matches_direct_sum(plan, source)) << "kind " << static_cast<int>(kind);
    }
}

TEST_P(LennardJonesTerm, NoAtomsAndNoCoefficientsGiveZeros) {
    for (const LongRange long_range : {LongRange::None, LongRange::Tail, LongRange::Mesh}) {
        for (const int atom_count : {0, 20}) {
            LennardJonesSystem source = make_bonded_system(ParameterKind::FewLorentzBerthelot, atom_count);
            std::ranges::fill(source.epsilon, 0);
            source.listed_pairs.clear();
            source.options.long_range = long_range;
            Plan plan = make_plan(source);
            const LennardJonesResult result = compute_all_outputs(plan, source.system.atoms());
            EXPECT_EQ(result.sums.energy, 0);
            EXPECT_EQ(result.sums.virial, Matrix{});
            EXPECT_EQ(result.forces, std::vector<Vector>(atom_count));
        }
    }
}

TEST_P(LennardJonesTerm, OverlappingAtomsMustBeExcludedOrHaveNoTerm) {
    const LennardJonesSystem valid(spaced_charges(60, kTriclinic, 4), ParameterKind::FewLorentzBerthelot);
    for (const double distance : {0.0, 1e-7}) {
        LennardJonesSystem source = valid;
        source.system.positions[41] = source.system.positions[8] + Vector{distance, 0, 0};
        source.system.positions[3] = source.system.positions[20];
        Plan plan = make_plan(source);
        EXPECT_TRUE(throws_error([&] { compute_all_outputs(plan, source.system.atoms()); },
                                 "atoms 8 and 41 have a Lennard-Jones term"));
        EXPECT_TRUE(matches_direct_sum(plan, valid));
        source.system.exclusions = {{41, 8}};
        EXPECT_TRUE(matches_direct_sum(source));
        source.listed_pairs = {{8, 41, 1e-4, 1e-8}};
        plan = make_plan(source);
        EXPECT_TRUE(throws_error([&] { compute_all_outputs(plan, source.system.atoms()); }, "atoms 8 and 41"));
    }
}

TEST_P(LennardJonesTerm, InvalidAtomsAreRefused) {
    const LennardJonesSystem source = make_bonded_system();
    Plan plan = make_plan(source);
    // Atom 7 has no Lennard-Jones term.
    for (const int atom : {6, 7}) {
        System invalid = source.system;
        invalid.positions[atom][1] = NAN;
        for (const Terms terms : {Terms::All, Terms::LennardJones})
            EXPECT_TRUE(
                throws_error([&] { compute(plan, invalid, terms); }, "position of atom " + std::to_string(atom)));
    }
    System longer = source.system;
    longer.add({0, 0, 0}, 0);
    EXPECT_TRUE(throws_error([&] { compute(plan, longer); }, "161 atoms, but lennard_jones has parameters for 160"));
    EXPECT_TRUE(matches_direct_sum(plan, source));
}

TEST_P(LennardJonesTerm, InvalidParametersAreRefusedAndChangeNothing) {
    const LennardJonesSystem mixed = make_bonded_system();
    const LennardJonesSystem table = make_bonded_system(ParameterKind::Table);
    Plan plan = make_plan(mixed);
    const auto expect_refusal = [&](LennardJonesSystem source, const std::function<void(LennardJonesSystem&)>& change,
                                    const std::string& substring) {
        change(source);
        EXPECT_TRUE(throws_error([&] { plan.set_lennard_jones(source.get_term()); }, substring)) << substring;
    };
    for (const double value : {-1.0, 1.0 * NAN, HUGE_VAL}) {
        expect_refusal(mixed, [&](auto& s) { s.options.cutoff = value; }, "lennard_jones.cutoff");
        expect_refusal(mixed, [&](auto& s) { s.sigma[5] = value; }, "sigma[5]");
        expect_refusal(mixed, [&](auto& s) { s.epsilon[9] = value; }, "epsilon[9]");
    }
    expect_refusal(mixed, [](auto& s) { s.options.cutoff = 0; }, "lennard_jones.cutoff");
    expect_refusal(mixed, [](auto& s) { s.sigma[0] = 1e3; }, "at most 100 times cutoff");
    expect_refusal(mixed, [](auto& s) { s.epsilon.pop_back(); }, "epsilon has 159");
    expect_refusal(mixed, [](auto& s) { s.types = {0}; }, "it has both");
    expect_refusal(mixed, [](auto& s) { s.options.mixing = Mixing{2}; }, "lennard_jones.mixing");
    expect_refusal(mixed, [](auto& s) { s.options.modifier = Modifier{-1}; }, "lennard_jones.modifier");
    expect_refusal(mixed, [](auto& s) { s.options.long_range = LongRange{3}; }, "lennard_jones.long_range");
    expect_refusal(mixed, [](auto& s) { s.options.modifier = Modifier::ForceSwitch; }, "switch_distance must be");
    expect_refusal(mixed, [](auto& s) { s.options.switch_distance = 0.5; }, "switch_distance = 0.5 needs");
    expect_refusal(mixed, [](auto& s) { s.listed_pairs = {{0, 160, 1, 1}}; }, "(0, 160) is out of range");
    expect_refusal(mixed, [](auto& s) { s.listed_pairs = {{-1, 2, 1, 1}}; }, "(-1, 2) is out of range");
    expect_refusal(mixed, [](auto& s) { s.listed_pairs = {{2, 2, 1, 1}}; }, "with itself");
    expect_refusal(mixed, [](auto& s) { s.listed_pairs = {{0, 2, NAN, 1}}; }, "must be finite");
    expect_refusal(mixed, [](auto& s) { s.listed_pairs = {{0, 2, 1, 1}, {2, 0, 1, 2}}; }, "two sets of coefficients");
    expect_refusal(table, [](auto& s) { s.types[4] = 8; }, "types[4] must be from 0 to 7");
    expect_refusal(table, [](auto& s) { s.types[4] = -1; }, "types[4] must be from 0 to 7");
    expect_refusal(table, [](auto& s) { s.c6.pop_back(); }, "square matrices");
    expect_refusal(table, [](auto& s) { s.c12[1] *= 1.01; }, "c12 must be symmetric");
    expect_refusal(table, [](auto& s) { s.c6[9] = NAN; }, "c6[1, 1] must be finite");

    LennardJonesSystem with_mesh = table;
    with_mesh.options.long_range = LongRange::Mesh;
    const Parameters dispersion = Parameters::spme({3, 0.8, {16, 16, 16}, 4, Interaction::Dispersion});
    expect_refusal(with_mesh, [](auto& s) { s.set_modifier(Modifier::ForceSwitch); }, "takes no switch");
    expect_refusal(with_mesh, [](auto& s) { s.c6[0] = -1e-4; }, "c6[0, 0] must be at least 0");
    expect_refusal(with_mesh, [](auto& s) { s.options.mesh_parameters = classic_parameters(); }, "dispersion");
    expect_refusal(with_mesh, [&](auto& s) { s.options.mesh_parameters = dispersion; }, "0.7, not 0.8");
    expect_refusal(table, [&](auto& s) { s.options.mesh_parameters = dispersion; }, "need long_range = mesh");
    EXPECT_TRUE(throws_error([&] { plan.set_parameters(dispersion); }, "interaction = Coulomb"));
    EXPECT_TRUE(throws_error([&] { make_plan(mixed, dispersion); }, "interaction = Coulomb"));
    EXPECT_TRUE(matches_direct_sum(plan, mixed));

    LennardJonesSystem slab(mixed.system.as_slab(2), ParameterKind::Table);
    slab.options.long_range = LongRange::Tail;
    EXPECT_TRUE(throws_error([&] { make_plan(slab, choose(slab.system, {})); }, "periodic along all three axes"));
}

TEST_P(LennardJonesTerm, ACutoffWithTooManyImagesIsRefused) {
    LennardJonesSystem source(spaced_charges(4, cubic(1), 5), ParameterKind::FewGeometric);
    source.options.cutoff = 1e4;
    const auto run = [&] {
        Plan plan = make_plan(source);
        compute(plan, source.system);
    };
    EXPECT_TRUE(throws_error(run, "images of this small cell", ErrorCode::LimitExceeded));
}

}  // namespace
}  // namespace ewaldine::test
