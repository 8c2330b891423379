// Complex FFTs of any smooth size, for the fused convolutions.
//
// Each pass works in place, so a forward transform leaves its frequencies in digit-reversed order. A convolution needs
// no reordering: the same passes in reverse accept that order, also in place. The reversed passes are still a forward
// transform; conjugating their input and output gives the inverse.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "core/portable.hpp"

namespace ewaldine {

/// T is a scalar or a SIMD vector.
template <class T>
struct alignas(2 * sizeof(T)) Complex {
    T re, im;
};

/// exp(-2 pi i k / n).
template <class Real>
Complex<Real> unit_root(int k, int n) {
    return {static_cast<Real>(std::cos(2 * kPi * k / n)), static_cast<Real>(-std::sin(2 * kPi * k / n))};
}

/// exp(-2 pi i k / n) for each k, at compile time.
template <int kPoints>
struct UnitRoots {
    Complex<double> at[kPoints]{};

    constexpr UnitRoots() {
        for (int k = 0; k < kPoints; ++k) {
            const double angle = -2 * kPi * (2 * k > kPoints ? k - kPoints : k) / kPoints;
            double re = 1;
            double im = 0;
            for (int term = 32; term > 0; --term) {  // The exponential series, by Horner's rule.
                const double old = re;
                re = 1 - im * angle / term;
                im = old * angle / term;
            }
            at[k] = {re, im};
        }
    }
};

/// The first radix of a transform: 4 if it is a proper divisor of `points`, or else the smallest prime factor.
constexpr int get_first_factor(int points) {
    if (points > 4 && points % 4 == 0) return 4;
    int factor = 2;
    while (points % factor != 0) ++factor;
    return factor;
}

/// The index at which in-place passes with radices get_radix(0) to get_radix(pass_count - 1) leave `frequency`.
template <class GetRadix>
EWALDINE_HD int reverse_digits(int frequency, int pass_count, const GetRadix& get_radix) {
    int output_index = 0;
    for (int pass = 0; pass < pass_count; ++pass) {
        const int radix = get_radix(pass);
        output_index = output_index * radix + frequency % radix;
        frequency /= radix;
    }
    return output_index;
}

/// The radices and output order of the transform along one axis.
class FftAxis {
public:
    /// Returns nullopt unless `points` is a product of at most `max_passes` factors, each at most `max_radix`.
    static std::optional<FftAxis> make(int points, int max_radix, int max_passes);

    [[nodiscard]] int points() const { return static_cast<int>(output_indices_.size()); }
    [[nodiscard]] const std::vector<int>& radices() const { return radices_; }

    /// The frequency that a forward transform leaves at `output_index`, and the inverse mapping.
    [[nodiscard]] int frequency(int output_index) const { return frequencies_[output_index]; }
    [[nodiscard]] int get_output_index(int frequency) const {
        return output_indices_[frequency == points() ? 0 : frequency];
    }
    /// The output index of the frequency opposite to the one at `output_index`.
    [[nodiscard]] int mirror(int output_index) const { return get_output_index(points() - frequency(output_index)); }

private:
    std::vector<int> radices_;
    std::vector<int> frequencies_;
    std::vector<int> output_indices_;
};

}  // namespace ewaldine
