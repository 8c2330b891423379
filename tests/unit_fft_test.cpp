// The FFT's butterflies, digit reversal and fused CPU convolution, compared with a direct DFT.
#include <gtest/gtest.h>

#include <complex>

#include "cpu/fft/fused_convolution.hpp"
#include "math/fft.hpp"
#include "support/system.hpp"

namespace ewaldine::scalar_fft {
namespace {

template <class T>
T splat(double value) {
    return static_cast<T>(value);
}

template <class T>
T negated(T value) {
    return -value;
}

#include "math/butterflies-inl.hpp"

}  // namespace
}  // namespace ewaldine::scalar_fft

namespace ewaldine::test {
namespace {

using ComplexArray = std::vector<std::complex<double>>;

/// The forward DFT of a row-major array, by direct summation along each axis.
ComplexArray compute_dft(ComplexArray values, const Int3& shape) {
    const int count = static_cast<int>(values.size());
    int stride = count;
    for (const int length : shape) {
        stride /= length;
        ComplexArray output(count);
        for (int i = 0; i < count; ++i) {
            const int k = i / stride % length;
            for (int j = 0; j < length; ++j)
                output[i] += values[i + (j - k) * stride] * std::polar(1.0, -2 * kPi * (j * k % length) / length);
        }
        values = output;
    }
    return values;
}

template <int kPoints>
void expect_butterfly_matches_dft() {
    Random random(kPoints);
    Complex<double> actual[kPoints];
    ComplexArray input;
    for (Complex<double>& value : actual) {
        value = {random.uniform(-1, 1), random.uniform(-1, 1)};
        input.emplace_back(value.re, value.im);
    }
    scalar_fft::transform(actual);
    const ComplexArray expected = compute_dft(input, {1, 1, kPoints});
    for (int k = 0; k < kPoints; ++k)
        EXPECT_LE(std::abs(std::complex(actual[k].re, actual[k].im) - expected[k]), 1e-13)
            << "radix " << kPoints << ", frequency " << k;
}

TEST(Fft, ButterfliesMatchTheDft) {
    []<int... kOffsets>(std::integer_sequence<int, kOffsets...>) {
        (expect_butterfly_matches_dft<kOffsets + 2>(), ...);
    }(std::make_integer_sequence<int, 15>{});
}

TEST(Fft, DigitReversalIsAPermutationForEverySmoothSize) {
    for (int size = 1; size <= 500; ++size) {
        int cofactor = size;
        for (const int prime : {2, 3, 5, 7}) {
            while (cofactor % prime == 0) cofactor /= prime;
        }
        const auto axis = FftAxis::make(size, 10, 8);
        ASSERT_EQ(axis.has_value(), cofactor == 1) << "size " << size;
        if (!axis) continue;
        for (int frequency = 0; frequency < size; ++frequency) {
            int expected_index = 0;
            int stride = size;
            int digit_weight = 1;
            for (const int radix : axis->radices()) {
                stride /= radix;
                expected_index += frequency / digit_weight % radix * stride;
                digit_weight *= radix;
            }
            ASSERT_EQ(digit_weight, size);
            ASSERT_EQ(axis->frequency(expected_index), frequency) << "size " << size;
            ASSERT_EQ(axis->frequency(axis->mirror(expected_index)), (size - frequency) % size) << "size " << size;
        }
    }
    EXPECT_FALSE(FftAxis::make(128, 10, 2).has_value());
}

constexpr double kFftTestAlpha = 12;

/// The SPME influence function of cubic B-splines in the unit cube, up to a constant factor.
double compute_spme_influence(const Int3& grid, int index) {
    double k_squared = 0;
    double window = 1;
    for (int a = 2; a >= 0; --a) {
        const int frequency = std::min(index % grid[a], grid[a] - index % grid[a]);
        index /= grid[a];
        k_squared += std::pow(2 * kPi * frequency, 2);
        window *= (2 + std::cos(2 * kPi * frequency / grid[a])) / 3;
    }
    return std::exp(-k_squared / (4 * kFftTestAlpha * kFftTestAlpha)) / (k_squared * window * window);
}

TEST(Fft, FusedConvolutionMultipliesTheDftByTheInfluenceFunction) {
    Random random(1);
    for (const Int3& grid : {Int3{8, 8, 8}, Int3{15, 14, 9}, Int3{6, 36, 20}, Int3{21, 10, 25}, Int3{128, 4, 6}}) {
        SCOPED_TRACE(testing::PrintToString(grid));
        const auto parameters = Parameters::spme({.alpha = kFftTestAlpha, .cutoff = 0.4, .grid = grid, .order = 4});
        const cpu::Tiling tiling(grid, 4, std::get<cpu::FusedKernels<double>>(cpu::get_fused_kernels()).lanes);
        auto convolution =
            cpu::FusedConvolution<double>::make(tiling, {parameters, *WindowTable::get(parameters.window)});
        ASSERT_TRUE(convolution.has_value());

        const int count = grid[0] * grid[1] * grid[2];
        cpu::Buffer<double> planes;
        planes.reserve(grid[0] * tiling.plane_size());
        std::fill_n(planes.data(), grid[0] * tiling.plane_size(), 0.0);
        const auto get_value = [&](int i) -> double& {
            const int row = i / grid[2];
            return planes[row / grid[1] * tiling.plane_size() + row % grid[1] * tiling.row_length + i % grid[2]];
        };
        const auto compute_spectrum = [&] {
            ComplexArray values(count);
            for (int i = 0; i < count; ++i) values[i] = get_value(i);
            return compute_dft(values, grid);
        };
        for (int i = 0; i < count; ++i) get_value(i) = random.uniform(-1, 1);
        const ComplexArray input = compute_spectrum();

        const cpu::ParallelExecutor executor;
        convolution->reserve_scratch(executor);
        for (int x = 0; x < grid[0]; ++x) convolution->transform_plane_forward(x, &planes[x * tiling.plane_size()], 0);
        convolution->solve(executor, {.lattice = {Lattice(cubic(1)), nullptr},
                                      .kernel = {.length = 1 / kFftTestAlpha},
                                      .needs_potential = true});
        for (int x = 0; x < grid[0]; ++x) convolution->transform_plane_inverse(x, &planes[x * tiling.plane_size()], 0);
        const ComplexArray actual = compute_spectrum();

        const double scale = (actual[1] / input[1]).real() / compute_spme_influence(grid, 1);
        ASSERT_GT(scale, 0);
        for (int i = 1; i < count; ++i)
            ASSERT_LE(std::abs(actual[i] - scale * compute_spme_influence(grid, i) * input[i]),
                      1e-9 * std::abs(actual[1]))
                << "mode " << i;
    }
}

}  // namespace
}  // namespace ewaldine::test
