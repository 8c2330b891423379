// The mesh term one stage at a time.
#include <algorithm>
#include <complex>
#include <numbers>

#include "support/harness.hpp"

namespace ewaldine::test {
namespace {

/// A dense host copy of one of a plan's grids, in double precision.
class HostGrid {
public:
    HostGrid(Stages& stages, GridKind kind) : stages_(stages), view_(stages.grid(kind)) {
        const auto [x, y, z] = view_.shape;
        view_.strides = {y * z, z};
        view_.device = {};
        values.resize(x * y * z * (kind == GridKind::Fourier ? 2 : 1));
        std::vector<float> narrow(values.size());
        view_.data = is_single_precision() ? static_cast<void*>(narrow.data()) : values.data();
        stages.read(view_);
        if (is_single_precision()) values.assign(narrow.begin(), narrow.end());
    }

    void write_back() {
        std::vector<float> narrow(values.begin(), values.end());
        view_.data = is_single_precision() ? static_cast<void*>(narrow.data()) : values.data();
        stages_.write(view_);
    }

    std::vector<double> values;

private:
    [[nodiscard]] bool is_single_precision() const { return view_.precision == Precision::Single; }

    Stages& stages_;
    GridView view_;
};

EwaldResult gather(Plan& plan, int atoms) {
    EwaldResult ewald_result{.forces = std::vector<Vector>(atoms), .potentials = std::vector<double>(atoms)};
    Stages(plan).gather(vectors(ewald_result.forces[0].data(), atoms), scalars(ewald_result.potentials.data(), atoms));
    const Result result = plan.wait();
    ewald_result.energy = result.energy;
    ewald_result.virial = result.virial;
    return ewald_result;
}

EWALDINE_SUITE(Staged);

/// Compares the fused convolutions with FFTW and cuFFT for every radix and every grid tiling.
TEST_P(Staged, MatchASingleCallOnAnyGrid) {
    const System system = spaced_charges(150, kTriclinic, 1);
    for (const std::array<int, 3> grid : {std::array{2, 3, 8},
                                          {5, 6, 14},
                                          {8, 9, 20},
                                          {11, 12, 26},
                                          {14, 15, 32},
                                          {1, 1, 2},
                                          {7, 2, 1},
                                          {6, 14, 9},
                                          {20, 18, 35},
                                          {3, 64, 16},
                                          {1, 1, 1},
                                          {17, 8, 8},
                                          {9, 10, 11},
                                          {36, 50, 42},
                                          {4, 110, 156},
                                          {288, 3, 4},
                                          {3, 4, 1080},
                                          {3, 616, 22}}) {
        Plan plan = make_plan(system, Parameters::spme({.alpha = 3, .cutoff = 1, .grid = grid, .order = 4}));
        const EwaldResult whole = compute(plan, system, Terms::Mesh);
        Stages stages(plan);
        stages.spread(system.atoms());
        stages.forward_fft();
        stages.solve(true, true);
        stages.inverse_fft();
        const double finest = std::ranges::max(grid);
        EXPECT_LE(measure_max_error(system, gather(plan, system.size()), whole),
                  get_rounding_tolerance() * std::max(1.0, finest / 100))
            << to_string(plan.parameters());
    }
}

TEST_P(Staged, SpreadWithTheWeightsThatTheyReport) {
    const System system = spaced_charges(40, kTriclinic, 2);
    Plan plan = make_plan(system, prolate_parameters());
    Stages stages(plan);
    const auto [first, weights, slopes] = stages.window_weights(system.atoms());
    const std::array<int, 3> size = plan.parameters().grid;
    const int order = plan.parameters().window.order;
    std::vector<double> expected(size[0] * size[1] * size[2]);
    for (int atom = 0; atom < system.size(); ++atom) {
        for (int point = 0; point < order * order * order; ++point) {
            double weight = system.charges[atom];
            int index = 0;
            for (int a = 0, digits = point; a < 3; ++a, digits /= order) {
                weight *= weights[(3 * atom + a) * order + digits % order];
                index = index * size[a] + (first[3 * atom + a] + digits % order) % size[a];
            }
            expected[index] += weight;
        }
        // The weights' centroid equals the atom position that the header documents.
        double centre = 0;
        double centroid_slope = 0;
        for (int j = 0; j < order; ++j) {
            centre += weights[3 * atom * order + j] * (first[3 * atom] + j + 1 - order / 2.0);
            centroid_slope += slopes[3 * atom * order + j] * j;
        }
        EXPECT_NEAR(std::remainder(centre / size[0] - (system.positions[atom] * inverse(system.cell))[0], 1), 0, 1e-6);
        EXPECT_NEAR(centroid_slope, 1, 1e-3);
    }
    stages.spread(system.atoms());
    const HostGrid charge(stages, GridKind::Real);
    for (std::size_t k = 0; k < expected.size(); ++k)
        ASSERT_NEAR(charge.values[k], expected[k], get_rounding_tolerance() / 5);

    stages.spread({});
    EXPECT_EQ(HostGrid(stages, GridKind::Real).values, std::vector<double>(expected.size()));
}

TEST_P(Staged, ExposeBothGrids) {
    const System system = spaced_charges(40, kTriclinic, 3);
    Plan plan = make_plan(system, prolate_parameters());
    EwaldResult expected = compute(plan, system, Terms::Mesh);
    const auto [nx, ny, nz] = plan.parameters().grid;
    Stages stages(plan);
    stages.spread(system.atoms());
    const HostGrid charge(stages, GridKind::Real);
    stages.forward_fft();

    HostGrid spectrum(stages, GridKind::Fourier);
    std::complex<double> wave = 0;
    for (int k = 0; k < nx * ny * nz; ++k) {
        const std::array<int, 3> at{k / nz / ny, k / nz % ny, k % nz};
        wave += std::polar(1.0, -2 * std::numbers::pi * (2.0 * at[0] / nx - 1.0 * at[1] / ny + 3.0 * at[2] / nz)) *
                charge.values[k];
    }
    const int index = (2 * ny + ny - 1) * (nz / 2 + 1) + 3;
    EXPECT_NEAR(spectrum.values[2 * index], wave.real(), get_rounding_tolerance());
    EXPECT_NEAR(spectrum.values[2 * index + 1], wave.imag(), get_rounding_tolerance());

    // Doubling the spectrum gives four times the energy, and halving the potential again gives the same forces.
    for (double& value : spectrum.values) value *= 2;
    spectrum.write_back();
    stages.solve(true, true);
    stages.inverse_fft();
    HostGrid potential(stages, GridKind::Real);
    for (double& value : potential.values) value /= 2;
    potential.write_back();
    expected.energy *= 4;
    expected.virial = expected.virial * cubic(4);
    EXPECT_LE(measure_max_error(system, gather(plan, system.size()), expected), get_rounding_tolerance());
}

TEST_P(Staged, RejectMisuse) {
    const System system = spaced_charges(10, kTriclinic, 4);
    Plan plan = make_plan(system, prolate_parameters());
    Stages stages(plan);
    EXPECT_TRUE(throws_error([&] { gather(plan, system.size()); }, "call spread first"));
    stages.spread(system.atoms());
    EXPECT_TRUE(throws_error([&] { gather(plan, system.size() - 1); }, "room for 9"));
    GridView invalid = stages.grid(GridKind::Real);
    ++invalid.shape[1];
    EXPECT_TRUE(throws_error([&] { stages.write(invalid); }, "15 x 14 x 18"));
    plan.set_parameters(classic_parameters());
    EXPECT_TRUE(throws_error([&] { gather(plan, system.size()); }, "call spread first"));
}

TEST_P(Staged, MixedModeGivesTheSameResult) {
    const System system = chains(60, kTriclinic, 5);
    PlanOptions mixed = options(system);
    mixed.mixed = true;
    if (GetParam().device.kind == DeviceKind::Cpu) {
        EXPECT_TRUE(
            throws_error([&] { Plan(Cell(system.cell), prolate_parameters(), mixed); }, "needs a plan on a GPU"));
        return;
    }
    Plan plan(Cell(system.cell), prolate_parameters(), mixed);
    for (const Parameters& parameters : {prolate_parameters(), classic_parameters()}) {
        plan.set_parameters(parameters);
        EXPECT_LE(measure_max_error(system, compute(plan, system), evaluate(system, parameters)),
                  get_rounding_tolerance());
    }
}

}  // namespace
}  // namespace ewaldine::test
