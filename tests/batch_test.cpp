// Batches: every system against the reference sum, and derivatives against finite differences.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/device_array.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

/// Systems whose atoms are interleaved in one array.
struct Packed {
    explicit Packed(const std::vector<System>& systems, std::uint64_t seed = 0) {
        for (int s = 0; s < std::ssize(systems); ++s) {
            for (const Vector& row : systems[s].cell) append_values(cells, row);
            for (int i = 0; i < systems[s].size(); ++i) atoms.emplace_back(s, i);
        }
        Random random(seed);
        for (std::size_t k = 1; seed != 0 && k < atoms.size(); ++k)
            std::swap(atoms[k], atoms[static_cast<std::size_t>(random.uniform(0, static_cast<double>(k + 1)))]);
        for (const auto& [s, i] : atoms) {
            append_values(positions, systems[s].positions[i]);
            charges.push_back(systems[s].charges[i]);
            owners.push_back(s);
        }
    }

    std::vector<std::pair<int, int>> atoms;
    std::vector<double> positions;
    std::vector<double> charges;
    std::vector<double> cells;
    std::vector<std::int32_t> owners;
};

class Batches : public OnEveryTarget {
protected:
    static BatchPlan make(double tolerance, const std::optional<Parameters>& parameters = {}) {
        return BatchPlan({tolerance, parameters, GetParam().device, GetParam().precision});
    }

    /// With a direction, the results' derivatives along it.
    static std::vector<EwaldResult> run(BatchPlan& plan, const Packed& batch, const Packed* direction = nullptr,
                                        const BatchCall& call = {}) {
        const Device device = GetParam().device;
        const std::size_t atoms = batch.charges.size();
        const std::size_t count = batch.cells.size() / 9;
        const auto make_input = [&](const auto& values) { return DeviceArray(values, device); };
        const auto make_output = [&](std::size_t size) { return make_input(std::vector<double>(size, 1e300)); };
        const std::array inputs{make_input(batch.positions), make_input(batch.charges), make_input(batch.cells)};
        const auto owners = make_input(batch.owners);
        const std::array outputs{make_output(count), make_output(3 * atoms), make_output(atoms),
                                 make_output(9 * count)};
        const Batch views{inputs[0].view(3), inputs[1].view(1), inputs[2].view(9), {owners.data(), 4}};
        const BatchOutputs output_views{outputs[0].view(1), outputs[1].view(3), outputs[2].view(1), outputs[3].view(9)};
        if (direction == nullptr) {
            plan.compute(views, output_views, call);
        } else {
            const std::array changes{make_input(direction->positions), make_input(direction->charges),
                                     make_input(direction->cells)};
            plan.differentiate(views, {changes[0].view(3), changes[1].view(1), changes[2].view(9)}, output_views, call);
        }
        const std::array actual{outputs[0].read(), outputs[1].read(), outputs[2].read(), outputs[3].read()};
        std::vector<EwaldResult> results(count);
        for (std::size_t s = 0; s < count; ++s) {
            results[s].energy = actual[0][s];
            for (int c = 0; c < 9; ++c) results[s].virial[c / 3][c % 3] = actual[3][9 * s + c];
            results[s].forces.resize(std::ranges::count(batch.atoms, s, &std::pair<int, int>::first));
            results[s].potentials.resize(results[s].forces.size());
        }
        for (std::size_t k = 0; k < atoms; ++k) {
            const auto [s, i] = batch.atoms[k];
            results[s].forces[i] = {actual[1][3 * k], actual[1][3 * k + 1], actual[1][3 * k + 2]};
            results[s].potentials[i] = actual[2][k];
        }
        return results;
    }
};
INSTANTIATE_TEST_SUITE_P(, Batches, testing::ValuesIn(all_targets()), target_name);

System map_to_cell(System system, const Matrix& cell) {
    system.cell = cell;
    return system;
}

std::vector<System> make_edge_case_systems() {
    System distant = spaced_charges(40, kTriclinic, 5);
    for (int i = 0; i < distant.size(); i += 3)
        distant.positions[i] = distant.positions[i] + Vector{3, -1000, 17} * kTriclinic;
    System edges{cubic(2)};
    for (const double x : {0.0, -0.0, -1e-20, 2.0, std::nextafter(2.0, 0.0)})
        edges.add({x, 0.37 * edges.size(), 0.4 * edges.size()}, edges.size() % 2 == 0 ? 1 : -1);
    System sheets{diagonal(1, 1, 6)};
    for (int k = 0; k < 50; ++k)
        sheets.add({0.2 * (k % 5), 0.2 * (k / 5 % 5), k < 25 ? 1.0 : 2.5}, k < 25 ? 0.1 : -0.1);
    System isolated = spaced_charges(300, cubic(2), 9);
    std::ranges::fill(isolated.charges, 0);
    isolated.charges[7] = 1;
    System scaled = spaced_charges(30, kTriclinic, 10);
    for (double& charge : scaled.charges) charge *= 1e6;
    return {{cubic(1), {{0.1, 0.2, 0.3}}, {1}},
            rock_salt(0.564),
            displace_randomly(rock_salt(0.564).repeated(3, 2, 2), 0.01, 1),
            caesium_chloride(0.412).repeated(4, 4, 4),
            displace_randomly(zinc_blende(0.541).repeated(2, 2, 3), 0.003, 2),
            perovskite(0.39).repeated(1, 2, 5),
            random_charges(200, cubic(2), 3),
            random_charges(64, cubic(8), 3),
            spaced_charges(90, Matrix{{{1, 1, 0}, {0, 1, 0}, {2, -3, -1}}} * kTriclinic, 4),
            spaced_charges(60, diagonal(0.3, 0.4, 20), 6),
            spaced_charges(60, diagonal(5, 6, 0.2), 7),
            map_to_cell(spaced_charges(100, cubic(1), 8), cubic(7)),
            distant,
            edges,
            sheets,
            isolated,
            scaled};
}

TEST_P(Batches, KeepTheToleranceOfEverySystem) {
    static const std::vector<System> systems = make_edge_case_systems();
    static const std::vector<EwaldResult> expected = [] {
        std::vector<EwaldResult> results(systems.size());
        std::ranges::transform(systems, results.begin(), ewald_sum);
        return results;
    }();
    for (const double tolerance : {0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 1e-10}) {
        if (tolerance < get_min_tolerance()) break;
        BatchPlan plan = make(tolerance);
        const std::vector<EwaldResult> results = run(plan, Packed(systems, 1));
        for (std::size_t s = 0; s < systems.size(); ++s) {
            EXPECT_LE(measure_max_error(systems[s], results[s], expected[s]), tolerance) << "system " << s;
            EXPECT_LE(measure_max_error(systems[s], run(plan, Packed({systems[s]}))[0], expected[s]), tolerance)
                << "alone " << s;
        }
    }
}

TEST_P(Batches, MeetTheToleranceInALargeSystem) {
    System system = water().repeated(2, 1, 2);
    system.exclusions.clear();
    Plan accurate(system.lattice(), choose_parameters(system.atoms(), system.lattice(), {.tolerance = 1e-8}));
    BatchPlan plan = make(1e-5);
    EXPECT_LE(measure_max_error(system, run(plan, Packed({rock_salt(0.5), system}))[1], compute(accurate, system)),
              1e-5);
}

TEST_P(Batches, UseExplicitParametersAsAPlanDoes) {
    const std::vector systems{spaced_charges(50, kTriclinic, 1), spaced_charges(7, cubic(0.7), 2)};
    for (const Parameters& parameters :
         {classic_parameters(), prolate_parameters(), Parameters::spme({3, 1, {17, 2, 22}, 5})}) {
        BatchPlan plan = make(0, parameters);
        const std::vector<EwaldResult> results = run(plan, Packed(systems, 1));
        for (std::size_t s = 0; s < systems.size(); ++s)
            EXPECT_LE(measure_max_error(systems[s], results[s], evaluate(systems[s], parameters)),
                      get_rounding_tolerance())
                << to_string(parameters);
    }
}

TEST_P(Batches, TransformGridsOfAnySize) {
    // An odd number of rows, large prime factors, the longest axis, and more tiles than one.
    // Along the charges themselves, a linear output is its own derivative, and a quadratic one half of it.
    const System system = spaced_charges(20, kTriclinic, 1);
    const Packed batch({system});
    Packed direction = batch;
    std::ranges::fill(direction.positions, 0);
    std::ranges::fill(direction.cells, 0);
    for (const auto& grid :
         {std::array{9, 15, 7}, {143, 3, 34}, {2, 1021, 3}, {5, 3, 1024}, {486, 4, 1}, {64, 70, 26}}) {
        const Parameters parameters = Parameters::spme({3, 1, grid, 5});
        BatchPlan plan = make(0, parameters);
        Plan in_double(system.lattice(), parameters);
        const EwaldResult expected = compute(in_double, system);
        EXPECT_LE(measure_max_error(system, run(plan, batch)[0], expected), get_rounding_tolerance())
            << to_string(parameters);
        EwaldResult twice = weighted_sum({expected}, {2});
        twice.potentials = expected.potentials;
        EXPECT_LE(measure_max_error(system, run(plan, batch, &direction)[0], twice), get_rounding_tolerance())
            << to_string(parameters);
    }
}

TEST_P(Batches, HaveExactDerivatives) {
    const Packed batch({spaced_charges(40, kTriclinic, 1), spaced_charges(3, cubic(0.8), 2)}, 1);
    BatchPlan plan = make(1e-4);
    // Single precision is compared with finite differences in double, which share its split and window at this
    // tolerance.
    BatchPlan reference_plan({1e-4, {}, GetParam().device});
    Random random(3);
    for (const Vector& sizes :
         {Vector{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {1, 1, 1}, {1e-9, 1e-9, 1e-9}, {1e9, 1e9, 1e9}}) {
        const std::array members{&Packed::positions, &Packed::charges, &Packed::cells};
        Packed direction = batch;
        for (int k = 0; k < 3; ++k)
            std::ranges::generate(direction.*members[k], [&] { return sizes[k] * random.uniform(-1, 1); });
        const double size = std::ranges::max(sizes);
        const std::vector<EwaldResult> actual = run(plan, batch, &direction);
        const double step = 1e-6 / size;
        std::array<std::vector<EwaldResult>, 2> sides;
        for (int side = 0; side < 2; ++side) {
            Packed moved = batch;
            for (const auto member : members) {
                for (std::size_t k = 0; k < (moved.*member).size(); ++k)
                    (moved.*member)[k] += (side == 0 ? step : -step) * (direction.*member)[k];
            }
            sides[side] = run(reference_plan, moved);
        }
        for (int s = 0; s < 2; ++s) {
            const System units = s == 0 ? spaced_charges(40, kTriclinic, 1) : spaced_charges(3, cubic(0.8), 2);
            EXPECT_LE(measure_max_error(units, weighted_sum({actual[s]}, {1 / size}),
                                        weighted_sum({sides[0][s], sides[1][s]}, {5e5, -5e5})),
                      is_single_precision() ? 1e-3 : 1e-7)
                << sizes[0] << " " << sizes[1] << " " << sizes[2];
        }
    }
}

TEST_P(Batches, HaveContinuousSecondDerivatives) {
    if (is_single_precision()) GTEST_SKIP() << "a jump would be lost in rounding";
    // One atom passes many grid points, and cutoffs from the other's images. A jump would not shrink with the step.
    BatchPlan plan = make(1e-2);
    const auto largest_change = [&](int steps) {
        std::vector<System> path;
        for (int k = 0; k <= steps; ++k)
            path.push_back({cubic(1), {{0, 0, 0}, {0.3 + 0.4 * k / steps, 0.45, 0.4}}, {1, -1}});
        const Packed batch(path);
        Packed direction(std::vector(path.size(), System{{}, {{0, 0, 0}, {1, 0, 0}}, {0, 0}}));
        const std::vector<EwaldResult> actual = run(plan, batch, &direction);
        double max_second_difference = 0;
        for (int k = 1; k < steps; ++k)
            max_second_difference = std::max(
                max_second_difference,
                std::abs(actual[k - 1].forces[1][0] - 2 * actual[k].forces[1][0] + actual[k + 1].forces[1][0]));
        return max_second_difference;
    };
    EXPECT_LT(largest_change(8000), largest_change(1000) / 4);
}

TEST_P(Batches, AreBitwiseEqualOnAnyThreadCountAndZeroForEmptyInput) {
    System uncharged = spaced_charges(5, cubic(1), 2);
    std::ranges::fill(uncharged.charges, 0);
    const Packed batch({System{}, random_charges(3000, kTriclinic, 1), System{{}}, uncharged}, 1);
    BatchPlan plan = make(1e-3);
    const std::vector<EwaldResult> first = run(plan, batch, nullptr, {.threads = 1});
    EXPECT_TRUE(run(plan, Packed({})).empty());
    EXPECT_EQ(run(plan, Packed({System{}, System{}}))[1].energy, 0);
    const std::vector<EwaldResult> second = run(plan, batch, nullptr, {.threads = 5});
    EXPECT_TRUE(is_bitwise_equal(first[1], second[1]));
    for (const int s : {0, 2, 3}) {
        EXPECT_EQ(first[s].energy, 0);
        EXPECT_EQ(first[s].virial, Matrix{});
    }
    EXPECT_EQ(first[3].forces, std::vector<Vector>(5));
}

TEST_P(Batches, ReportInvalidInputAndRecover) {
    const Packed valid({spaced_charges(20, cubic(2), 1), spaced_charges(10, cubic(1), 2)});
    BatchPlan plan = make(1e-3);
    const EwaldResult expected = run(plan, valid)[1];
    const auto expect_input_error = [&](const char* substring, const auto& corrupt,
                                        ErrorCode code = ErrorCode::InvalidInput) {
        Packed invalid = valid;
        corrupt(invalid);
        EXPECT_TRUE(throws_error([&] { run(plan, invalid); }, substring, code));
        if (GetParam().device.kind == DeviceKind::Cuda) {
            const EwaldResult corrupted = run(plan, invalid, nullptr, {.wait = false})[0];
            EXPECT_TRUE(std::isnan(corrupted.energy) && std::isnan(corrupted.forces[3][2])) << substring;
        }
        EXPECT_TRUE(is_bitwise_equal(run(plan, valid)[1], expected));
    };
    expect_input_error("position of atom 4",
                       [](Packed& invalid) { invalid.positions[13] = invalid.positions[70] = NAN; });
    expect_input_error("charge of atom 21", [](Packed& invalid) { invalid.charges[21] = INFINITY; });
    expect_input_error("system of atom 3 is out of range", [](Packed& invalid) { invalid.owners[3] = 2; });
    expect_input_error("system of atom 29 is out of range", [](Packed& invalid) { invalid.owners[29] = -1; });
    expect_input_error("cell of system 1 is zero", [](Packed& invalid) { invalid.cells[17] = 0; });
    expect_input_error("cell of system 0 is zero", [](Packed& invalid) { invalid.cells[2] = NAN; });
    expect_input_error("too thin", [](Packed& invalid) { invalid.cells[17] = 1e-12; }, ErrorCode::LimitExceeded);
    expect_input_error("atoms 22 and 25", [](Packed& invalid) {
        std::copy_n(&invalid.positions[66], 3, &invalid.positions[75]);
        invalid.positions[75] += 3;
    });
    EXPECT_TRUE(throws_error([] { make(0); }, "tolerance"));
}

}  // namespace
}  // namespace ewaldine::test
