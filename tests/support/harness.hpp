// The fixture that runs one suite on every back end and precision.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "support/errors.hpp"
#include "support/ewald_sum.hpp"

namespace ewaldine::test {

struct Target {
    Device device;
    Precision precision;
};

void PrintTo(const Target& target, std::ostream* stream);

class OnEveryTarget : public testing::TestWithParam<Target> {
protected:
    void SetUp() override;

    static bool is_single_precision() { return GetParam().precision == Precision::Single; }
    /// A tolerance near the smallest that the precision supports.
    static double get_min_tolerance() { return is_single_precision() ? 1e-5 : 1e-10; }
    /// The difference to expect between two ways of rounding the same sum, in the tolerance's units.
    static double get_rounding_tolerance() { return is_single_precision() ? 1e-5 : 1e-12; }

    static PlanOptions options(const System& system);
    static Plan make_plan(const System& system, const Parameters& parameters);
    static Parameters choose(const System& system, ChooseOptions choice);
    /// Every output, from a new plan.
    static EwaldResult evaluate(const System& system, const Parameters& parameters, Terms terms = Terms::All);
    static EwaldResult evaluate(const System& system, double tolerance);
};

/// Every output. The arrays start as NaN, so an unwritten element fails the comparison.
EwaldResult compute(Plan& plan, const System& system, Terms terms = Terms::All);

/// Every output, in addition to those in `request`.
EwaldResult compute(Plan& plan, const Atoms& atoms, const Request& request);
EwaldResult run_with_all_outputs(const Atoms& atoms, Request request, const std::function<Result(const Request&)>& run);

EwaldResult weighted_sum(const std::vector<EwaldResult>& results, const std::vector<double>& weights);

/// Compares some forces and the whole virial with finite differences of the energy, in the tolerance's units.
void expect_derivatives(const System& system, const EwaldResult& result,
                        const std::function<double(const System&)>& energy, double max_error, double step_size = 2e-4);

/// The largest error, in the tolerance's units.
MaxError measure_max_error(const System& system, const EwaldResult& actual, const EwaldResult& expected);

/// On failure, the message lists the outputs that differ.
testing::AssertionResult is_bitwise_equal(const EwaldResult& a, const EwaldResult& b);

/// Whether the action throws an Error with this code, whose message contains `phrase`.
testing::AssertionResult throws_error(const std::function<void()>& action, const std::string& substring,
                                      ErrorCode code = ErrorCode::InvalidInput);

/// Explicit parameters that are fairly accurate for cells of about 2 nm.
Parameters classic_parameters();
Parameters prolate_parameters();

/// Parameters whose split suffices for their tolerance, and whose grid is too coarse for it.
Parameters coarsen_grid(Parameters parameters);

std::vector<Target> all_targets();
std::string target_name(const testing::TestParamInfo<Target>& info);

#define EWALDINE_SUITE(Name)                                                       \
    class Name : public OnEveryTarget {}; /* NOLINT(bugprone-macro-parentheses) */ \
    INSTANTIATE_TEST_SUITE_P(, Name, testing::ValuesIn(all_targets()), target_name)

}  // namespace ewaldine::test
