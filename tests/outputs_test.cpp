// Probes, the potential on a grid, and each atom's energy and virial.
#include <complex>

#include "support/states.hpp"

namespace ewaldine::test {
namespace {

struct ProbeArrays {
    explicit ProbeArrays(std::vector<Vector> at)
        : points(std::move(at)), potentials(points.size(), NAN), fields(points.size(), {NAN, NAN, NAN}) {}

    [[nodiscard]] Probes get_views() {
        return {vectors(points[0].data(), points.size()), scalars(potentials.data(), points.size()),
                vectors(fields[0].data(), points.size())};
    }

    std::vector<Vector> points;
    std::vector<double> potentials;
    std::vector<Vector> fields;
};

struct AtomArrays {
    explicit AtomArrays(int count) : energies(count, NAN), virials(count, cubic(NAN)) {}

    [[nodiscard]] Request make_request(Terms terms = Terms::All) {
        return {.terms = terms,
                .atom_energies = scalars(energies.data(), energies.size()),
                .atom_virials = tensors(virials[0][0].data(), virials.size())};
    }

    std::vector<double> energies;
    std::vector<Matrix> virials;
};

double compute_distance(const Matrix& a, const Matrix& b) {
    return length({length(a[0] - b[0]), length(a[1] - b[1]), length(a[2] - b[2])});
}

/// Between atoms, and not close to any.
std::vector<Vector> generate_probe_positions(const System& system, std::size_t count) {
    Random random(count);
    std::vector<Vector> points;
    while (points.size() < count) {
        const Vector point = random.in_cube(0.2, 0.8) * kTriclinic;
        if (std::ranges::all_of(system.positions, [&](const Vector& r) { return length(r - point) > 0.25; }))
            points.push_back(point);
    }
    return points;
}

std::vector<System> make_system_variants(const System& system) {
    return {system, system.as_slab(1), system.as_dispersion()};
}

EWALDINE_SUITE(Probing);

TEST_P(Probing, MatchesATestCharge) {
    const double tolerance = is_single_precision() ? 1e-4 : 1e-8;
    for (const System& system : make_system_variants(chains(3, kTriclinic, 1))) {
        ProbeArrays probes(generate_probe_positions(system, 2));
        probes.points[1] = probes.points[1] + 5 * system.cell[0];
        Plan plan = make_plan(system, choose(system, {.tolerance = tolerance, .probes = probes.get_views().positions}));
        plan.compute(system.atoms(), {.energy = false, .probes = probes.get_views()});
        for (std::size_t k = 0; k < probes.points.size(); ++k) {
            // A charge this small has a negligible interaction with its periodic images.
            System tested = system;
            tested.add(probes.points[k], 1e-20);
            const EwaldResult expected = ewald_sum(tested);
            EXPECT_NEAR(probes.potentials[k], expected.potentials.back(), tolerance * get_units(system).potential);
            EXPECT_LE(length(probes.fields[k] - 1e20 * expected.forces.back()),
                      tolerance * get_units(system).potential / atom_spacing(system));
        }
    }
}

TEST_P(Probing, ManyProbesEqualNeutralAtomsForEveryTerm) {
    const System system = chains(60, kTriclinic, 2);
    ProbeArrays probes(random_charges(3000, cubic(5), 3).positions);
    probes.points[0] = system.positions[5];
    probes.points[1] = probes.points[2];
    System padded = system;
    for (const Vector& point : probes.points) padded.add(point, 0);
    Plan plan = make_plan(system, prolate_parameters());
    const double max_error = 10 * get_rounding_tolerance() * get_units(system).potential;
    for (const Terms terms :
         {Terms::All, Terms::Mesh, Terms::Pairs, Terms::Background, Terms::Self | Terms::Exclusions}) {
        const EwaldResult expected = compute(plan, padded, terms);
        const EwaldResult plain = compute(plan, system, terms);
        EXPECT_TRUE(
            is_bitwise_equal(compute(plan, system.atoms(), {.terms = terms, .probes = probes.get_views()}), plain));
        plan.compute(system.atoms(),
                     {.accumulate = true, .energy = false, .terms = terms, .probes = probes.get_views()});
        for (std::size_t k = 0; k < probes.points.size(); ++k)
            ASSERT_NEAR(probes.potentials[k] / 2, expected.potentials[system.size() + k], max_error) << k;
    }
}

TEST_P(Probing, TheFieldIsThePotentialsGradient) {
    if (is_single_precision()) GTEST_SKIP() << "finite differences need double precision";
    const System system = chains(10, kTriclinic, 4);
    Plan plan = make_plan(system, choose(system, {.tolerance = 1e-10}));
    ProbeArrays probes(generate_probe_positions(system, 20));
    plan.compute(system.atoms(), {.probes = probes.get_views()});
    const Vector along{0.48, 0.6, 0.64};
    const auto slopes = derivative(
        [&](double step) {
            ProbeArrays moved = probes;
            for (Vector& point : moved.points) point = point + step * along;
            plan.compute(system.atoms(), {.probes = moved.get_views()});
            return moved.potentials;
        },
        2e-4);
    for (std::size_t k = 0; k < slopes.size(); ++k)
        EXPECT_NEAR(inner(probes.fields[k], along), -slopes[k], 1e-6 * get_units(system).potential);
}

TEST_P(Probing, TheGridHoldsThePotentialOfGaussians) {
    const System system = chains(5, kTriclinic, 5);
    constexpr double kAlpha = 2;
    constexpr std::array kShape{3, 5, 4};
    std::vector<double> values(60, NAN);
    Plan plan = make_plan(system, choose(system, {.tolerance = get_min_tolerance(), .alpha = kAlpha}));
    plan.compute(system.atoms(), {.potential_grid = {kShape, scalars(values.data(), 60)}});
    std::vector<double> expected(60);
    const Matrix to_fraction = inverse(system.cell);
    for (int wave = 0; wave < 25 * 25 * 25; ++wave) {
        const std::array cycles{wave / 625 - 12, wave / 25 % 25 - 12, wave % 25 - 12};
        const Vector m = 2 * std::numbers::pi * Vector{1.0 * cycles[0], 1.0 * cycles[1], 1.0 * cycles[2]};
        const Vector k{inner(to_fraction[0], m), inner(to_fraction[1], m), inner(to_fraction[2], m)};
        if (m == Vector{} || length(k) > 12 * kAlpha) continue;
        std::complex<double> sum;
        for (int i = 0; i < system.size(); ++i)
            sum += system.charges[i] * std::polar(1.0, -inner(k, system.positions[i]));
        sum *= kCoulombConstant * 4 * std::numbers::pi / (system.lattice().volume() * inner(k, k)) *
               std::exp(-inner(k, k) / (4 * kAlpha * kAlpha));
        for (int point = 0; point < 60; ++point) {
            const std::array at{point / 20, point / 4 % 5, point % 4};
            expected[point] += (sum * std::polar(1.0, inner(m, {at[0] / 3.0, at[1] / 5.0, at[2] / 4.0}))).real();
        }
    }
    for (int point = 0; point < 60; ++point)
        EXPECT_NEAR(values[point], expected[point], get_min_tolerance() * get_units(system).potential);
}

TEST_P(Probing, RejectsInvalidProbesAndAcceptsZeroAtoms) {
    const System system = chains(5, kTriclinic, 6);
    Plan plan = make_plan(system, classic_parameters());
    ProbeArrays probes(generate_probe_positions(system, 4));
    plan.compute(System().atoms(), {.probes = probes.get_views()});
    EXPECT_EQ(probes.potentials, std::vector<double>(4));
    EXPECT_EQ(probes.fields, std::vector<Vector>(4));
    probes.points[2][0] = NAN;
    EXPECT_TRUE(throws_error([&] { plan.compute(system.atoms(), {.probes = probes.get_views()}); }, "probe 2"));
    Probes undersized_probes = probes.get_views();
    undersized_probes.fields.count = 3;
    EXPECT_TRUE(
        throws_error([&] { plan.compute(system.atoms(), {.probes = undersized_probes}); }, "4 probes but room for 3"));
    const PotentialGrid grid{{2, 2, 1}, probes.get_views().potentials};
    EXPECT_TRUE(throws_error([&] { plan.compute(system.atoms(), {.terms = Terms::Pairs, .potential_grid = grid}); },
                             "mesh term"));
}

EWALDINE_SUITE(PerAtomOutputs);

TEST_P(PerAtomOutputs, EnergiesAndVirialsMatchTheReference) {
    const double tolerance = is_single_precision() ? 1e-4 : 1e-7;  // The reference is a finite difference.
    for (const System& system : make_system_variants(chains(3, kTriclinic, 7))) {
        Plan plan = make_plan(system, choose(system, {.tolerance = tolerance}));
        AtomArrays actual(system.size());
        plan.compute(system.atoms(), actual.make_request());
        const EwaldResult expected = ewald_sum(system);
        const std::vector<Matrix> virials = atom_virials(system);
        const double unit = get_units(system).energy / system.size();
        for (int i = 0; i < system.size(); ++i) {
            EXPECT_NEAR(actual.energies[i], system.charges[i] * expected.potentials[i] / 2, tolerance * unit);
            EXPECT_LE(compute_distance(actual.virials[i], virials[i]), 10 * tolerance * unit);
        }
    }
}

TEST_P(PerAtomOutputs, SumToTheTotalsForEveryTerm) {
    for (const System& system : make_system_variants(chains(40, kTriclinic, 8))) {
        // The odd grid size selects the general convolution.
        Parameters odd = choose(system, {.tolerance = 1e-2});
        const Parameters even = odd;
        odd.promise.reset();
        odd.grid = {15, 33, 17};
        for (const Parameters& parameters : {even, odd}) {
            Plan plan = make_plan(system, parameters);
            const double unit = get_units(system).energy;
            for (const Terms terms :
                 {Terms::All, Terms::Mesh, Terms::Pairs, Terms::Self, Terms::Exclusions, Terms::Background}) {
                AtomArrays actual(system.size());
                const EwaldResult totals = compute(plan, system.atoms(), actual.make_request(terms));
                Request repeated = actual.make_request(terms);
                repeated.accumulate = true;
                plan.compute(system.atoms(), repeated);
                Matrix virial{};
                double energy = 0;
                for (int i = 0; i < system.size(); ++i) {
                    energy += actual.energies[i] / 2;
                    for (int a = 0; a < 3; ++a) virial[a] = virial[a] + 0.5 * actual.virials[i][a];
                }
                EXPECT_NEAR(energy, totals.energy, get_rounding_tolerance() * (unit + std::abs(energy)));
                EXPECT_LE(compute_distance(virial, totals.virial),
                          10 * get_rounding_tolerance() * (unit + std::abs(energy)));
            }
        }
    }
}

TEST_P(PerAtomOutputs, AllOutputsAreWeightedOverChargeStates) {
    const std::vector weights{0.4, 0.2, 0.9};
    for (const auto& [count, stride, mixed] : {std::tuple{2, 7, false}, {3, 7, false}, {3, 1, false}, {2, 7, true}}) {
        if (mixed && GetParam().device.kind == DeviceKind::Cpu) continue;
        States states(chains(30, kTriclinic, 9), count, stride);
        PlanOptions plan_options = options(states.system);
        plan_options.mixed = mixed;
        Plan plan(states.system.lattice(), prolate_parameters(), plan_options);
        AtomArrays atoms(states.system.size());
        ProbeArrays probes(generate_probe_positions(states.system, 5));
        std::vector<double> grid(8);
        Request request = atoms.make_request();
        request.probes = probes.get_views();
        request.potential_grid = {{2, 2, 2}, scalars(grid.data(), 8)};
        const auto flatten_outputs = [&](double energy) {
            std::vector<double> all{energy};
            for (const auto* part : {&atoms.energies, &probes.potentials, &grid}) append_values(all, *part);
            for (const Vector& field : probes.fields) all.push_back(field[1]);
            for (const Matrix& virial : atoms.virials) append_values(all, virial[1]);
            return all;
        };
        std::vector<double> residual =
            flatten_outputs(states.compute(plan, {weights.begin(), weights.begin() + count}, request).energy);
        for (int k = 0; k < count; ++k) {
            const std::vector<double> single_state_results =
                flatten_outputs(plan.compute(states.state(k).atoms(), request).energy);
            for (std::size_t i = 0; i < residual.size(); ++i) residual[i] -= weights[k] * single_state_results[i];
        }
        for (const double error : residual)
            ASSERT_LE(std::abs(error), 10 * get_rounding_tolerance() * get_units(states.system).potential);
    }
}

TEST_P(PerAtomOutputs, ANeutralAtomsPotentialOmitsDistantExcludedAtoms) {
    System system = spaced_charges(400, cubic(3), 10);
    for (int i = 0; i < 400; i += 10) {
        system.add(system.positions[i] + 0.7 * Random(i).direction(), 0);
        system.exclusions.push_back({i, system.size() - 1});
    }
    const EwaldResult expected = ewald_sum(system);
    const EwaldResult actual = evaluate(system, choose(system, {.cutoff = 1.0}));
    for (int i = 400; i < system.size(); ++i)
        EXPECT_NEAR(actual.potentials[i], expected.potentials[i], 1e-3 * kCoulombConstant);
}

}  // namespace
}  // namespace ewaldine::test
