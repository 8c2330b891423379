// Invalid input throws an error that names the cause, writes no output, and leaves the plan usable.
#include <cmath>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

constexpr ErrorCode kLimit = ErrorCode::LimitExceeded;

TEST(InvalidCells, AreRejected) {
    const auto make_cell_action = [](const Matrix& vectors) { return [=] { static_cast<void>(Cell(vectors)); }; };
    EXPECT_TRUE(throws_error(make_cell_action({}), "cell vector 0 is zero"));
    EXPECT_TRUE(throws_error(make_cell_action(diagonal(1, 1, 0)), "cell vector 2 is zero"));
    EXPECT_TRUE(throws_error(make_cell_action(diagonal(1, NAN, 1)), "cell vector 1 is not finite"));
    EXPECT_TRUE(throws_error(make_cell_action(diagonal(INFINITY, 1, 1)), "not finite"));
    EXPECT_TRUE(throws_error(make_cell_action({{{1, 0.1, 0.3}, {0.2, 1, 0.7}, {1.2, 1.1, 1.0}}}), "flat"));
    EXPECT_TRUE(throws_error(make_cell_action(diagonal(1, 1, 1e-9)), "nearly flat", kLimit));
}

TEST(InvalidParameters, AreRejected) {
    const auto make_spme_action = [](const SpmeOptions& options) { return [=] { Parameters::spme(options); }; };
    EXPECT_TRUE(throws_error(make_spme_action({NAN, 1, {8, 8, 8}}), "alpha"));
    EXPECT_TRUE(throws_error(make_spme_action({3, -1, {8, 8, 8}}), "cutoff"));
    for (const double extreme : {1e-300, 1e300}) {
        EXPECT_TRUE(throws_error(make_spme_action({extreme, 1, {8, 8, 8}}), "alpha must be from 1e-30 to 1e+30"));
        EXPECT_TRUE(throws_error(make_spme_action({3, extreme, {8, 8, 8}}), "cutoff must be from 1e-30 to 1e+30"));
    }
    EXPECT_TRUE(throws_error(make_spme_action({3, 1, {8, 0, 8}}), "8 x 0 x 8"));
    EXPECT_TRUE(throws_error(make_spme_action({3, 1, {8, 8, 8}, 2}), "order must be from 3 to 12"));
    EXPECT_TRUE(throws_error(make_spme_action({3, 1, {8, 8, 8}, 13}), "order must be from 3 to 12"));
    EXPECT_TRUE(throws_error(make_spme_action({3, 1, {2048, 2048, 1024}}), "2048 x 2048 x 1024", kLimit));
    const auto change_parameters = [](void (*change)(Parameters&)) {
        return [=] {
            Parameters parameters = prolate_parameters();
            change(parameters);
            const Plan plan(Cell::cube(2), parameters);
        };
    };
    EXPECT_TRUE(throws_error(change_parameters([](Parameters& p) { p.split.bandwidth = 99; }), "bandwidth"));
    EXPECT_TRUE(throws_error(change_parameters([](Parameters& p) { p.window.smoothness = 0; }), "smoothness"));
    EXPECT_TRUE(throws_error(change_parameters([](Parameters& p) { p.window.shape = NAN; }), "shape"));
    EXPECT_TRUE(throws_error(change_parameters([](Parameters& p) { p.promise = Promise{}; }), "promise"));
}

TEST(InvalidChooseOptions, AreRejected) {
    System system = spaced_charges(10, cubic(2), 1);
    const auto choose = [&](const ChooseOptions& options) {
        return [&system, options] { choose_parameters(system.atoms(), Cell(system.cell), options); };
    };
    for (const double tolerance : {0.0, -1.0, 0.5, double{NAN}})
        EXPECT_TRUE(throws_error(choose({tolerance}), "tolerance"));
    EXPECT_TRUE(throws_error(choose({.tolerance = 1e-14}), "double precision cannot reach", kLimit));
    EXPECT_TRUE(
        throws_error(choose({.tolerance = 1e-7, .precision = Precision::Single}), "use double precision", kLimit));
    EXPECT_TRUE(throws_error(choose({.cutoff = 0}), "cutoff"));
    EXPECT_TRUE(throws_error(choose({.cutoff = 1e-4}), "no grid", kLimit));
    EXPECT_TRUE(throws_error(choose({.alpha = 3, .split = SplitKind::Prolate}), "alpha"));
    const Parameters accurate_parameters = choose_parameters(system.atoms(), Cell(system.cell), {.tolerance = 1e-8});
    EXPECT_TRUE(throws_error([&] { Plan(Cell(system.cell), accurate_parameters, {.precision = Precision::Single}); },
                             "single", kLimit));
    system.positions[4][1] = NAN;
    EXPECT_TRUE(throws_error(choose({}), "position of atom 4"));
}

TEST(InvalidDevices, AreRejected) {
    EXPECT_EQ(Device::parse("cuda:12"), Device::cuda(12));
    for (const char* text : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""}) {
        EXPECT_TRUE(throws_error([&] { Device::parse(text); }, "must be 'cpu', 'cuda' or 'cuda:N'"));
    }
    EXPECT_TRUE(throws_error([] { Plan(Cell::cube(2), classic_parameters(), {.device = Device::cuda(99)}); }, "",
                             ErrorCode::NoDevice));
}

class InvalidInputs : public OnEveryTarget {
protected:
    /// The invalid system must be rejected without a write, and the valid one must then reproduce its previous result.
    static void expect_error(const System& valid, const System& invalid, const std::string& substring,
                             Terms terms = Terms::All) {
        Plan plan = make_plan(valid, prolate_parameters());
        const EwaldResult before = compute(plan, valid, terms);
        EwaldResult outputs = before;
        const Request request{.forces = vectors(outputs.forces[0].data(), invalid.size()),
                              .potentials = scalars(outputs.potentials.data(), invalid.size()),
                              .accumulate = true,
                              .terms = terms};
        EXPECT_TRUE(throws_error([&] { plan.compute(invalid.atoms(), request); }, substring));
        EXPECT_TRUE(is_bitwise_equal(outputs, before));
        EXPECT_LE(measure_max_error(valid, compute(plan, valid, terms), before), get_rounding_tolerance());
    }
};
INSTANTIATE_TEST_SUITE_P(, InvalidInputs, testing::ValuesIn(all_targets()), target_name);

TEST_P(InvalidInputs, NumbersThatAreNotFinite) {
    const System valid = chains(300, kTriclinic, 1);
    for (const Terms terms : {Terms::All, Terms::Mesh, Terms::Pairs, Terms::Self}) {
        for (const double value : {double{NAN}, double{INFINITY}, -1e300}) {
            System invalid = valid;
            invalid.positions[1100][2] = invalid.positions[1150][0] = value;
            expect_error(valid, invalid, "position of atom 1100", terms);
            invalid = valid;
            invalid.charges[17] = value;
            expect_error(valid, invalid, "charge of atom 17", terms);
        }
    }
    System all_invalid = valid;
    std::ranges::fill(all_invalid.positions, Vector{NAN, NAN, NAN});
    expect_error(valid, all_invalid, "position of atom 0");
}

TEST_P(InvalidInputs, ChargesAtOnePoint) {
    const System valid = chains(30, kTriclinic, 2);
    System invalid = valid;
    invalid.positions[41] = valid.positions[8];
    expect_error(valid, invalid, "atoms 8 and 41");
    invalid.positions[41] = valid.positions[8] + valid.cell[2];
    expect_error(valid, invalid, "atoms 8 and 41");
    EXPECT_TRUE(std::isfinite(evaluate(invalid, prolate_parameters(), Terms::Mesh).energy));
    invalid = valid;
    invalid.positions[3] = valid.positions[0];  // A scaled pair.
    expect_error(valid, invalid, "atoms 0 and 3");
}

TEST_P(InvalidInputs, Exclusions) {
    const System system = spaced_charges(6, cubic(2), 3);
    Plan plan = make_plan(system, classic_parameters());
    const EwaldResult before = compute(plan, system);
    const auto make_plan_with_exclusions = [&](const std::vector<Exclusion>& exclusions) {
        return [&plan, &system, exclusions] {
            plan.set_exclusions(exclusions);
            compute(plan, system);
        };
    };
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{-1, 2}}), "(-1, 2) is out of range"));
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{2, 2}}), "with itself"));
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{1, 2, NAN}}), "not finite"));
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{1, 2, 0.5}, {2, 1, 0}}), "two scales"));
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{0, 1}, {6, 2}}), "(2, 6) is out of range: there are 6 atoms"));
    EXPECT_TRUE(throws_error(make_plan_with_exclusions({{0, 2'000'000'000}}), "out of range"));
    plan.set_exclusions({});
    EXPECT_TRUE(is_bitwise_equal(compute(plan, system), before));
}

TEST_P(InvalidInputs, ArraysAndOptions) {
    System system = spaced_charges(6, cubic(2), 4);
    Plan plan = make_plan(system, classic_parameters());
    const Atoms atoms = system.atoms();
    const auto make_compute_action = [&](const Atoms& given, const Request& request = {}) {
        return [&plan, given, request] { plan.compute(given, request); };
    };
    double* data = system.charges.data();
    EXPECT_TRUE(throws_error(make_compute_action({atoms.positions, scalars(data, 5)}), "6 positions but 5 charges"));
    EXPECT_TRUE(throws_error(make_compute_action({vectors<double>(nullptr, 6), atoms.charges}), "positions are null"));
    EXPECT_TRUE(throws_error(make_compute_action(atoms, {.forces = vectors(data, 2)}), "room for 2 forces"));
    EXPECT_TRUE(throws_error(make_compute_action({atoms.positions, scalars(data, 6, 1, Device::cuda(7))}), "cuda:7"));
    EXPECT_TRUE(throws_error(make_compute_action({vectors(data, 3'000'000'000), scalars(data, 3'000'000'000)}),
                             "too many", kLimit));
    EXPECT_TRUE(throws_error([] { Plan(Cell::cube(1), classic_parameters(), {.coulomb_constant = NAN}); }, "Coulomb"));
    EXPECT_TRUE(throws_error([] { Plan(Cell::cube(1), classic_parameters(), {.threads = -2}); }, "threads"));
}

TEST_P(InvalidInputs, EveryAcceptedAlphaGivesFiniteResults) {
    const System coulomb = spaced_charges(6, cubic(2), 6);
    for (const System& system : {coulomb, coulomb.as_dispersion()}) {
        for (int exponent = -29; exponent < 30; exponent += 2) {
            const Parameters parameters =
                Parameters::spme({std::pow(10.0, exponent), 1, {8, 8, 8}, 4, system.interaction});
            const EwaldResult result = evaluate(system, parameters);
            EXPECT_EQ(measure_max_error(system, result, result), 0) << "alpha = 1e" << exponent;
        }
    }
}

TEST_P(InvalidInputs, ARejectedCallKeepsThePendingResult) {
    const System system = spaced_charges(6, cubic(2), 7);
    System other = spaced_charges(6, cubic(2), 8);
    Plan plan = make_plan(system, classic_parameters());
    const double expected = plan.compute(system.atoms()).energy;
    plan.enqueue(system.atoms());
    EXPECT_TRUE(throws_error([&] { plan.enqueue({other.atoms().positions, {}}); }, "6 positions but 0 charges"));
    EXPECT_GT(plan.estimate_error(other.atoms()).force, 0);
    Stages(plan).spread(other.atoms());
    EXPECT_NEAR(plan.wait().energy, expected, get_rounding_tolerance() * std::abs(expected));

    // A CPU throws from enqueue, and a GPU from wait.
    plan.enqueue(system.atoms());
    other.charges[0] = NAN;
    const bool is_cpu = GetParam().device.kind == DeviceKind::Cpu;
    EXPECT_EQ(static_cast<bool>(throws_error([&] { plan.enqueue(other.atoms()); }, "charge of atom 0")), is_cpu);
    EXPECT_TRUE(throws_error([&] { plan.wait(); }, is_cpu ? "a failed call overwrote" : "charge of atom 0"));
    EXPECT_NEAR(plan.compute(system.atoms()).energy, expected, get_rounding_tolerance() * std::abs(expected));
}

TEST_P(InvalidInputs, FailedChangesLeaveThePlanUnchanged) {
    const System system = spaced_charges(100, cubic(2), 5);
    Plan plan = make_plan(system, choose(system, {}));
    const EwaldResult before = compute(plan, system);
    Parameters huge = classic_parameters();
    huge.grid = {4096, 4096, 4096};
    EXPECT_TRUE(throws_error([&] { plan.set_parameters(huge); }, "too large", kLimit));
    EXPECT_TRUE(throws_error([&] { plan.set_cell(Cell::cube(1e5)); }, "changed too much", kLimit));
    EXPECT_TRUE(is_bitwise_equal(compute(plan, system), before));

    plan.set_parameters(classic_parameters());
    plan.set_cell(Cell::cube(1e-3));
    EXPECT_TRUE(throws_error([&] { compute(plan, system); }, "images", kLimit));
}

}  // namespace
}  // namespace ewaldine::test
