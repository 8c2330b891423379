// The mathematics, without any back end.
#include <cmath>

#include "math/lattice.hpp"
#include "math/polynomial.hpp"
#include "math/prolate.hpp"
#include "math/split.hpp"
#include "math/window_response.hpp"
#include "parameters/system_statistics.hpp"
#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

ValueAndSlope<double> evaluate_weight(const WindowTable& table, int point, double offset) {
    if (point < 0 || point >= table.order()) return {0, 0};
    return horner(table.polynomials<double>().weight[point].data(), get_window_term_count(table.order()), offset);
}

TEST(Windows, CubicSplineHasItsKnownKnotValues) {
    const WindowTable table({.kind = WindowKind::BSpline, .order = 4});
    const std::array<double, 4> expected{1.0 / 6, 4.0 / 6, 1.0 / 6, 0};
    for (int j = 0; j < 4; ++j) EXPECT_NEAR(evaluate_weight(table, j, -0.5).value, expected[j], 1e-15);
    EXPECT_NEAR(table.response(1.0).transform, std::pow(std::sin(0.5) / 0.5, 4), 1e-14);
}

TEST(Windows, SumToOneAndHaveTheRequestedSmoothness) {
    Random random(1);
    for (int order = kMinOrder; order <= kMaxOrder; ++order) {
        for (const int smoothness : {1, 2}) {
            const WindowTable table({WindowKind::Prolate, order, smoothness, random.uniform(0, 2)});
            const double offset = random.uniform(-0.5, 0.5);
            double sum = 0;
            for (int j = 0; j <= order; ++j) {
                sum += evaluate_weight(table, j, offset).value;
                EXPECT_LE(evaluate_weight(table, j, offset).value, table.peak() * 1.001);
                // When an atom crosses into the next grid cell, stencil point j becomes point j - 1.
                EXPECT_NEAR(evaluate_weight(table, j, 0.5).value, evaluate_weight(table, j - 1, -0.5).value, 1e-15);
                if (smoothness == 1) continue;
                EXPECT_NEAR(evaluate_weight(table, j, 0.5).slope, evaluate_weight(table, j - 1, -0.5).slope, 1e-14);
            }
            EXPECT_NEAR(sum, 1, 1e-14);
        }
    }
}

TEST(Splits, ProlateFunctionIsItsOwnTransform) {
    for (const double c : {1.0, 10.0, 23.5, 40.0}) {
        const Prolate prolate(c);
        const FourierSplit split({.kind = SplitKind::Prolate, .cutoff = 1, .bandwidth = c});
        const auto fraction = split.polynomials(split.coefficients<double>().data());
        EXPECT_NEAR(prolate.integral(1), 1, 1e-15);
        for (int i = 0; i <= 50; ++i) EXPECT_NEAR(fraction(c * i / 50).value, prolate(i / 50.0) / prolate(0), 1e-14);
    }
}

TEST(Splits, ErfcPolynomialsMatchTheFunction) {
    for (const double alpha : {0.1, 3.12, 5.0, 50.0}) {
        const RealSpaceSplit split({.kind = SplitKind::Erfc, .cutoff = 1, .alpha = alpha}, Precision::Double);
        for (int i = 1; i < 150; ++i) {
            const double r = split.reach * i / 100;
            EXPECT_NEAR(split.long_range(r * r).value, std::erf(alpha * r) / r, 1e-14 * std::max(alpha, 1.0));
        }
    }
}

TEST(Lattices, ReducedBasisAndNearestImageAreTheShortest) {
    Random random(2);
    for (int trial = 0; trial < 200; ++trial) {
        const Matrix basis{random.in_cube(-1, 1), random.in_cube(-3, 3), random.in_cube(-9, 9)};
        const Lattice reduced_lattice = reduce_lattice(Cell(basis));
        EXPECT_NEAR(reduced_lattice.volume, Cell(basis).volume(), 1e-11);
        const Vector r = random.in_cube(-30, 30);
        const Vector image = get_nearest_image(reduced_lattice, r);
        for (const double s : (r - image) * inverse(basis)) EXPECT_NEAR(s, std::round(s), 1e-7);
        for (int code = 0; code < 9 * 9 * 9; ++code) {
            const Int3 n{code % 9 - 4, code / 9 % 9 - 4, code / 81 - 4};
            const Vector shift = reduced_lattice.cartesian({1.0 * n[0], 1.0 * n[1], 1.0 * n[2]});
            ASSERT_LE(length(image), length(image + shift) + 1e-12);
        }
        EXPECT_EQ(get_nearest_image(reduced_lattice, -1 * r), -1 * image);
    }
}

TEST(Lattices, StrainIgnoresRotation) {
    const Matrix rotation{{{0.6, 0.8, 0}, {-0.8, 0.6, 0}, {0, 0, 1}}};
    EXPECT_NEAR(bound_strain(kTriclinic, kTriclinic * rotation), 0, 1e-14);
    EXPECT_NEAR(bound_strain(kTriclinic, kTriclinic * diagonal(1.01, 1, 0.98) * rotation), 0.02, 1e-14);
}

SystemStatistics measure_statistics(const System& system) { return {system.atoms(), Cell(system.cell)}; }

TEST(Statistics, FindOneClosePairAmongManyAtomsOnAnyNumberOfThreads) {
    System system = water().repeated(3, 3, 3);
    const auto choose = [&](int threads) {
        return choose_parameters(system.atoms(), Cell(system.cell), {.threads = threads});
    };
    EXPECT_LT(choose(2).promise.value_or(Promise{}).force, 10);
    system.add({1e-4, 1e-4, 1e-4}, 1);
    system.add(Vector{1, 2, -1} * system.cell - system.positions.back(), 1);
    const double pair_force = kCoulombConstant / 12e-8 / get_units(system, measure_statistics(system).spacing()).force;
    EXPECT_NEAR(choose(1).promise.value_or(Promise{}).force / (pair_force * std::sqrt(2.0 / system.size())), 1, 1e-3);
    for (const int threads : {2, 5}) EXPECT_EQ(choose(threads), choose(1));
}

TEST(Statistics, DistinguishCrystalsFromLiquids) {
    EXPECT_TRUE(measure_statistics(water()).get_arrangement().is_random());
    EXPECT_TRUE(measure_statistics(water().repeated(3, 3, 3)).get_arrangement().is_random());
    for (const int count : {64, 200, 1000, 30000})
        EXPECT_TRUE(measure_statistics(random_charges(count, kTriclinic, 3)).get_arrangement().is_random()) << count;
    for (const int cells : {1, 2, 3, 10}) {
        EXPECT_TRUE(measure_statistics(rock_salt(0.56).repeated(cells, cells, cells)).get_arrangement().is_ordered);
        EXPECT_TRUE(measure_statistics(displace_randomly(perovskite(0.39).repeated(cells, cells, cells), 0.01, 4))
                        .get_arrangement()
                        .is_ordered);
    }
}

TEST(Statistics, ClassifyLiquidOxygenAsDisorderedForDispersion) {
    System oxygens = water();
    for (double& charge : oxygens.charges) charge = std::max(-charge, 0.0);
    EXPECT_TRUE(
        SystemStatistics(oxygens.atoms(), oxygens.lattice(), Interaction::Dispersion).get_arrangement().is_random());
}

TEST(Statistics, DetectADenseOrOrderedSubset) {
    const System liquid = random_charges(6000, cubic(5.1), 1);
    System with_cluster = liquid;
    for (int i = 0; i < 100; ++i) with_cluster.positions[i] = 0.1 * liquid.positions[i];
    EXPECT_TRUE(measure_statistics(with_cluster).get_arrangement().is_irregular);

    System with_crystallite = rock_salt(0.564).repeated(3, 3, 3);
    with_crystallite.cell = liquid.cell;
    for (int i = 0; i < liquid.size(); ++i) {
        if (std::ranges::max(liquid.positions[i]) > 3 * 0.564)
            with_crystallite.add(liquid.positions[i], liquid.charges[i]);
    }
    EXPECT_FALSE(measure_statistics(with_crystallite).get_arrangement().is_random());
}

TEST(Statistics, NeverUnderestimateTheSpacing) {
    System droplet = random_charges(1000, cubic(2), 5);
    droplet.cell = cubic(9);
    for (const System& system : {droplet, water(), rock_salt(1)}) {
        EXPECT_GE(measure_statistics(system).spacing(), atom_spacing(system) * (1 - 1e-12));
        EXPECT_LE(measure_statistics(system).spacing(), atom_spacing(system) * 1.15);
    }
}

}  // namespace
}  // namespace ewaldine::test
