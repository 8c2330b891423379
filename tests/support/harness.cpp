#include "support/harness.hpp"

#include <cmath>

namespace ewaldine::test {

void PrintTo(const Target& target, std::ostream* stream) { *stream << target_name({target, 0}); }

void OnEveryTarget::SetUp() {
    static const bool has_gpu = devices().size() > 1;
    if (GetParam().device.kind == DeviceKind::Cuda && !has_gpu) GTEST_SKIP() << "no GPU, or a build without CUDA";
}

PlanOptions OnEveryTarget::options(const System& system) {
    return {.device = GetParam().device, .precision = GetParam().precision, .exclusions = system.exclusions};
}

Plan OnEveryTarget::make_plan(const System& system, const Parameters& parameters) {
    return {system.lattice(), parameters, options(system)};
}

Parameters OnEveryTarget::choose(const System& system, ChooseOptions choice) {
    choice.device = GetParam().device;
    choice.precision = GetParam().precision;
    choice.interaction = system.interaction;
    choice.exclusions = system.exclusions;
    return choose_parameters(system.atoms(), system.lattice(), choice);
}

EwaldResult OnEveryTarget::evaluate(const System& system, const Parameters& parameters, Terms terms) {
    Plan plan = make_plan(system, parameters);
    return compute(plan, system, terms);
}

EwaldResult OnEveryTarget::evaluate(const System& system, double tolerance) {
    return evaluate(system, choose(system, {.tolerance = tolerance}));
}

EwaldResult compute(Plan& plan, const System& system, Terms terms) {
    return compute(plan, system.atoms(), {.terms = terms});
}

EwaldResult compute(Plan& plan, const Atoms& atoms, const Request& request) {
    return run_with_all_outputs(atoms, request, [&](const Request& full) { return plan.compute(atoms, full); });
}

EwaldResult run_with_all_outputs(const Atoms& atoms, Request request,
                                 const std::function<Result(const Request&)>& run) {
    const std::size_t count = atoms.positions.count;
    EwaldResult ewald_result{.forces = std::vector<Vector>(count, {NAN, NAN, NAN}),
                             .potentials = std::vector<double>(count, NAN)};
    request.forces = vectors(count == 0 ? nullptr : ewald_result.forces[0].data(), count);
    request.potentials = scalars(ewald_result.potentials.data(), count);
    request.virial = true;
    const Result result = run(request);
    ewald_result.energy = result.energy;
    ewald_result.virial = result.virial;
    ewald_result.terms = result.terms;
    return ewald_result;
}

MaxError measure_max_error(const System& system, const EwaldResult& actual, const EwaldResult& expected) {
    return get_max_error(compute_errors(system, atom_spacing(system), actual, expected));
}

EwaldResult weighted_sum(const std::vector<EwaldResult>& results, const std::vector<double>& weights) {
    EwaldResult sum{.forces = std::vector<Vector>(results[0].forces.size()),
                    .potentials = std::vector<double>(results[0].forces.size())};
    for (std::size_t k = 0; k < results.size(); ++k) {
        sum.energy += weights[k] * results[k].energy;
        for (int a = 0; a < 3; ++a) sum.virial[a] = sum.virial[a] + weights[k] * results[k].virial[a];
        for (std::size_t i = 0; i < sum.forces.size(); ++i) {
            sum.forces[i] = sum.forces[i] + weights[k] * results[k].forces[i];
            sum.potentials[i] += weights[k] * results[k].potentials[i];
        }
    }
    return sum;
}

void expect_derivatives(const System& system, const EwaldResult& ewald_result,
                        const std::function<double(const System&)>& energy, double max_error, double step_size) {
    const Units units = get_units(system);
    const auto compute_slope = [&](const std::function<System(double)>& changed) {
        return derivative([&](double step) { return std::vector{energy(changed(step))}; }, step_size)[0];
    };
    for (int a = 0; a < 3; ++a) {
        const int atom = a * system.size() / 3;
        const double force = -compute_slope([&](double step) {
            System moved = system;
            moved.positions[atom][a] += step;
            return moved;
        });
        EXPECT_NEAR(ewald_result.forces[atom][a], force, max_error * units.force)
            << "force on atom " << atom << ", axis " << a;
        for (int b = 0; b < 3; ++b)
            EXPECT_NEAR(ewald_result.virial[a][b],
                        -compute_slope([&](double step) { return apply_strain(system, a, b, step); }),
                        max_error * units.energy)
                << "virial[" << a << "][" << b << "]";
    }
}

testing::AssertionResult is_bitwise_equal(const EwaldResult& a, const EwaldResult& b) {
    std::string names;
    if (a.forces != b.forces) names += " forces";
    if (a.potentials != b.potentials) names += " potentials";
    if (a.energy != b.energy) names += " energy";
    if (a.virial != b.virial) names += " virial";
    if (names.empty()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "these outputs differ:" << names;
}

testing::AssertionResult throws_error(const std::function<void()>& action, const std::string& substring,
                                      ErrorCode code) {
    try {
        action();
    } catch (const Error& error) {
        if (error.code() == code && std::string(error.what()).contains(substring)) {
            return testing::AssertionSuccess();
        }
        return testing::AssertionFailure()
               << "the error was " << static_cast<int>(error.code()) << ": " << error.what();
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

Parameters classic_parameters() {
    return Parameters::spme({.alpha = 3.6, .cutoff = 1, .grid = {30, 28, 36}, .order = 6});
}

Parameters prolate_parameters() {
    return {.split = {.kind = SplitKind::Prolate, .cutoff = 0.9, .bandwidth = 15},
            .window = {.kind = WindowKind::Prolate, .order = 7, .smoothness = 2, .shape = 1.4},
            .grid = {15, 14, 18}};
}

Parameters coarsen_grid(Parameters parameters) {
    for (int& points : parameters.grid) points = 2 * (points * 3 / 8);
    if (parameters.promise) parameters.promise->fingerprint = 0;
    return parameters;
}

std::vector<Target> all_targets() {
    return {{Device::cpu(), Precision::Single},
            {Device::cpu(), Precision::Double},
            {Device::cuda(), Precision::Single},
            {Device::cuda(), Precision::Double}};
}

std::string target_name(const testing::TestParamInfo<Target>& info) {
    return std::string(info.param.device.kind == DeviceKind::Cpu ? "Cpu" : "Cuda") +
           (info.param.precision == Precision::Single ? "Single" : "Double");
}

}  // namespace ewaldine::test
