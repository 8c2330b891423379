// Requested against achieved error.
#include <numbers>

#include <cmath>
#include <map>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

struct Case {
    System system;
    EwaldResult expected;
    double spacing;
};

Case make_reference_case(const System& system) { return {system, ewald_sum(system), atom_spacing(system)}; }

/// A crystal's reference result is replicated from that of its unit cell.
Case make_crystal_case(const System& unit, int x, int y, int z) {
    Case result = make_reference_case(unit);
    result.system = unit.repeated(x, y, z);
    result.expected.energy *= x * y * z;
    result.expected.virial = result.expected.virial * cubic(x * y * z);
    for (int i = unit.size(); i < result.system.size(); ++i) {
        result.expected.forces.push_back(result.expected.forces[i % unit.size()]);
        result.expected.potentials.push_back(result.expected.potentials[i % unit.size()]);
    }
    return result;
}

System replace_cell(System system, const Matrix& cell) {
    system.cell = cell;
    return system;
}

/// Two sheets of opposite charge, with the charges on a square lattice or at random.
System make_sheets(bool lattice, double gap) {
    Random random(7);
    System system{.cell = diagonal(3, 3, 16)};
    for (int i = 0; i < 288; ++i) {
        const std::array<int, 2> site{i / 2 % 12, i / 24};
        const Vector r = lattice ? Vector{0.25 * site[0], 0.25 * site[1], 0} : random.in_cube(0, 3);
        system.add({r[0], r[1], i % 2 == 0 ? 2.03 : 2.03 + gap}, i % 2 == 0 ? 1 : -1);
    }
    return system;
}

System assign_charges(System system, double (*charge)(int)) {
    for (int i = 0; i < system.size(); ++i) system.charges[i] = charge(i);
    return system;
}

System make_cluster_in_gas() {
    System system = random_charges(700, cubic(8), 8);
    const System cluster = spaced_charges(500, cubic(1.2), 9);
    for (int i = 0; i < cluster.size(); ++i) system.add(cluster.positions[i], cluster.charges[i]);
    return system;
}

/// The reference sums dominate the run time, so they are cached across back ends.
class Tolerance : public OnEveryTarget {
protected:
    static void sweep_tolerances(const std::string& name, const std::function<Case()>& make,
                                 double min_error_ratio = 0) {
        static std::map<std::string, Case> cases;
        if (!cases.contains(name)) cases.emplace(name, make());
        const auto& [system, expected, spacing] = cases.at(name);
        for (const double tolerance : {1e-3, 3e-4, 1e-4, 2e-5, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10}) {
            if (tolerance < get_min_tolerance()) break;
            for (const ChooseOptions& choice : {ChooseOptions{.tolerance = tolerance},
                                                {.tolerance = tolerance, .cutoff = 4.6 * spacing},
                                                {.tolerance = tolerance, .split = SplitKind::Erfc}}) {
                const Parameters parameters = choose(system, choice);
                const Errors errors = compute_errors(system, spacing, evaluate(system, parameters), expected);
                SCOPED_TRACE(name + " at " + testing::PrintToString(tolerance) + ": " + to_string(parameters));
                EXPECT_LE(get_max_error(errors), tolerance);
                EXPECT_GE(errors.force, min_error_ratio * tolerance);
            }
        }
    }
};
INSTANTIATE_TEST_SUITE_P(, Tolerance, testing::ValuesIn(all_targets()), target_name);

TEST_P(Tolerance, RandomChargesInGrowingCells) {
    for (const int count : {100, 400, 1500, 5000}) {
        const auto make = [&] {
            return make_reference_case(random_charges(count, cubic(0.3 * std::cbrt(count)), count));
        };
        sweep_tolerances("random_" + std::to_string(count), make, 0.2);
    }
    sweep_tolerances("random_triclinic", [] { return make_reference_case(random_charges(600, kTriclinic, 1)); }, 0.2);
    sweep_tolerances(
        "random_long", [] { return make_reference_case(random_charges(800, diagonal(1.5, 2, 20), 2)); }, 0.2);
    sweep_tolerances("random_thin", [] { return make_reference_case(random_charges(400, diagonal(6, 0.3, 5), 3)); });
}

TEST_P(Tolerance, Liquids) {
    sweep_tolerances("water", [] { return make_reference_case(water()); });
    sweep_tolerances("molten_salt", [] { return make_reference_case(molten_salt(4, 1)); });
    sweep_tolerances("plasma", [] {
        return make_reference_case(assign_charges(spaced_charges(500, cubic(3), 2), [](int) { return 1.0; }));
    });
}

TEST_P(Tolerance, Crystals) {
    for (const int n : {1, 2, 3, 5, 8}) {
        const std::string size = std::to_string(n);
        sweep_tolerances("rock_salt_" + size, [&] { return make_crystal_case(rock_salt(0.564), n, n, n); });
        sweep_tolerances("caesium_chloride_" + size,
                         [&] { return make_crystal_case(caesium_chloride(0.412), n + 1, n + 1, n + 1); });
        sweep_tolerances("zinc_blende_" + size, [&] { return make_crystal_case(zinc_blende(0.541), n, n + 1, n); });
        sweep_tolerances("perovskite_" + size, [&] { return make_crystal_case(perovskite(0.39), n, n, n); });
        sweep_tolerances("wigner_" + size,
                         [&] { return make_crystal_case({cubic(1), {{0.1, 0.2, 0.3}}, {1}}, 2 * n, 2 * n, 2 * n); });
        sweep_tolerances("low_symmetry_" + size,
                         [&] { return make_crystal_case(spaced_charges(7, kTriclinic, 3), n, n, n); });
    }
    sweep_tolerances("warm_rock_salt", [] {
        return make_reference_case(displace_randomly(rock_salt(0.564).repeated(4, 4, 4), 0.03, 4));
    });
    sweep_tolerances("molecular_crystal",
                     [] { return make_crystal_case(chains(16, kTriclinic * cubic(0.5), 5), 3, 3, 3); });
}

TEST_P(Tolerance, DropletsAndSlabs) {
    sweep_tolerances("droplet", [] {
        const auto is_in_droplet = [](const Vector& r) { return length(r - Vector{1.5, 1.5, 1.5}) < 1.3; };
        return make_reference_case(replace_cell(water().molecules_where(is_in_droplet), cubic(8)));
    });
    sweep_tolerances("corner",
                     [] { return make_reference_case(replace_cell(random_charges(600, cubic(1.8), 4), cubic(9))); });
    sweep_tolerances("slab", [] {
        return make_reference_case(
            replace_cell(water().molecules_where([](const Vector& r) { return r[2] < 1.5; }), diagonal(3.1, 3.1, 12)));
    });
    sweep_tolerances("nanocrystal", [] {
        return make_reference_case(replace_cell(caesium_chloride(0.412).repeated(6, 6, 6), cubic(7)));
    });
    sweep_tolerances("blob_in_gas", [] { return make_reference_case(make_cluster_in_gas()); });
}

TEST_P(Tolerance, ChargedSheets) {
    for (const double gap : {0.3, 7.4}) {
        sweep_tolerances("lattice_sheets_" + std::to_string(gap),
                         [&] { return make_reference_case(make_sheets(true, gap)); });
        sweep_tolerances("random_sheets_" + std::to_string(gap),
                         [&] { return make_reference_case(make_sheets(false, gap)); });
    }
}

TEST_P(Tolerance, SinglePrecisionFallsBackToDoubleOnlyWhenRequired) {
    const auto get_plan_precision = [](const System& system) {
        return make_plan(system, choose(system, {.tolerance = 2e-5})).precision();
    };
    EXPECT_EQ(get_plan_precision(water().repeated(6, 6, 6)), GetParam().precision);
    EXPECT_EQ(get_plan_precision(rock_salt(0.564).repeated(5, 5, 5)), GetParam().precision);
    EXPECT_EQ(get_plan_precision(make_sheets(true, 7.4)), Precision::Double);  // They are a thousand volts apart.

    // One pair's force, a million times the others', has a rounding error above the tolerance. Excluded pairs have no
    // such force.
    System close = water();
    const int water_size = close.size();
    close.add(close.positions[0] + Vector{2e-4, 1e-4, 1e-4}, 1);
    EXPECT_EQ(get_plan_precision(close), Precision::Double);
    for (int i = 1; i < 1000; ++i) close.add(close.positions[i] + Vector{2e-3, 1e-3, 1e-3}, -0.1 * close.charges[i]);
    EXPECT_EQ(get_plan_precision(close), Precision::Double);
    for (int i = 0; i < 1000; ++i) close.exclusions.push_back({i, water_size + i});
    for (const auto& [i, j, scale] : water().exclusions) {
        if (j < 1000)
            close.exclusions.insert(close.exclusions.end(),
                                    {{i, water_size + j}, {j, water_size + i}, {water_size + i, water_size + j}});
    }
    EXPECT_EQ(get_plan_precision(close), GetParam().precision);

    // So do an atom's own images in a thin cell.
    const System thin = System{diagonal(4.5, 3.3, 1.4), {{1, 0.2, 0}}, {1}}.as_dispersion();
    // The two nearest each exert 6 / r^7, with r in units of the spacing, and they add in quadrature.
    const double image_force = std::numbers::sqrt2 * 6 * std::pow(std::cbrt(4.5 * 3.3 * 1.4) / 1.4, 7);
    EXPECT_NEAR(choose(thin, {}).promise.value_or(Promise{}).force, image_force, 1e-2 * image_force);

    // Such a pair counts across the cell's corner too, and in a droplet.
    for (const double edge : {water().cell[0][0], 8 * water().cell[0][0]}) {
        System split = water().repeated(2, 2, 2);
        for (int a = 0; a < 3; ++a) split.cell[a][a] = 2 * edge;
        split.add({1e-4, 1e-4, 1e-4}, 1);
        split.add({-1e-4, -1e-4, -1e-4}, -1);
        EXPECT_EQ(get_plan_precision(split), Precision::Double) << edge;
    }
}

TEST_P(Tolerance, FewCharges) {
    for (const double edge : {1.0, 7.0}) {
        sweep_tolerances("lone_ion_" + std::to_string(edge),
                         [&] { return make_reference_case({cubic(edge), {{0.31, 0.47, 0.08}}, {1}}); });
    }
    sweep_tolerances("ion_pair", [] { return make_reference_case({cubic(5), {{1, 1, 1}, {1.2, 1.15, 1}}, {1, -1}}); });
    sweep_tolerances("distant_pairs", [] { return make_reference_case(chains(2, cubic(15), 7)); });
    sweep_tolerances("charged_droplet", [] {
        return make_reference_case(
            replace_cell(assign_charges(spaced_charges(800, cubic(1), 8), [](int) { return 1.0; }), cubic(6)));
    });
    sweep_tolerances("few_among_neutral", [] {
        return make_reference_case(
            assign_charges(random_charges(900, cubic(2.1), 5), [](int i) { return i % 150 == 0 ? 1.0 : 0.0; }));
    });
    sweep_tolerances("few_among_weak", [] {
        const auto charge = [](int i) { return i % 300 == 0 ? 3.0 : 0.01 * (i % 2 * 2 - 1); };
        return make_reference_case(assign_charges(spaced_charges(900, cubic(2.1), 6), charge));
    });
}

TEST_P(Tolerance, KeepsAnEnginesAlphaAndCutoff) {
    const System system = water();
    const Parameters parameters = choose(system, {.tolerance = 1e-3, .cutoff = 1.0, .alpha = 3.1234});
    EXPECT_EQ(parameters.split, (Split{SplitKind::Erfc, 1.0, 3.1234}));
    EXPECT_LE(get_max_error(make_plan(system, parameters).estimate_error(system.atoms())), 1e-3);

    const Parameters free_cutoff = choose(system, {.tolerance = get_min_tolerance(), .alpha = 3.1234});
    EXPECT_EQ(free_cutoff.split.alpha, 3.1234);
    EXPECT_LE(get_max_error(make_plan(system, free_cutoff).estimate_error(system.atoms())), get_min_tolerance());
    EXPECT_TRUE(throws_error([&] { choose(system, {.tolerance = 1e-5, .cutoff = 1.0, .alpha = 2.0}); },
                             "alpha and cutoff", ErrorCode::LimitExceeded));
}

TEST_P(Tolerance, ReportsTheToleranceAchievableWithAnEnginesSplit) {
    const System system = water();
    ChooseOptions choice{.cutoff = 0.9, .alpha = 2.9};
    std::string message;
    try {
        choose(system, choice);
    } catch (const Error& error) {
        message = error.what();
    }
    ASSERT_TRUE(message.contains("match_accuracy")) << message;
    const std::string_view prefix = "reach a tolerance of ";
    choice.tolerance = std::stod(message.substr(message.find(prefix) + prefix.size()));
    EXPECT_LE(get_max_error(make_plan(system, choose(system, choice)).estimate_error(system.atoms())),
              choice.tolerance);
    choice.tolerance *= 0.7;
    EXPECT_TRUE(throws_error([&] { choose(system, choice); }, "match_accuracy", ErrorCode::LimitExceeded));
}

TEST_P(Tolerance, EstimateMatchesTheReferenceSum) {
    const System system = chains(100, kTriclinic, 6);
    for (const Parameters& parameters : {classic_parameters(), choose(system, {.tolerance = 1e-3})}) {
        Plan plan = make_plan(system, parameters);
        const Errors actual = compute_errors(system, atom_spacing(system), compute(plan, system), ewald_sum(system));
        const Errors estimate = plan.estimate_error(system.atoms());
        EXPECT_NEAR(estimate.force / actual.force, 1, 0.02);
        EXPECT_NEAR(estimate.potential / actual.potential, 1, 0.02);
    }
}

}  // namespace
}  // namespace ewaldine::test
