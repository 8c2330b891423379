#include "math/fft.hpp"

namespace ewaldine {

namespace {

/// Splits `points` into `count` factors of at most `limit`, in non-increasing order.
std::optional<std::vector<int>> factorise(int points, int count, int limit) {
    if (count == 0) return points == 1 ? std::optional(std::vector<int>{}) : std::nullopt;
    // The smallest first factor gives the most even split, which needs the fewest registers.
    for (int radix = 2; radix <= limit; ++radix) {
        auto rest = points % radix == 0 ? factorise(points / radix, count - 1, radix) : std::nullopt;
        if (!rest) continue;
        rest->insert(rest->begin(), radix);
        return rest;
    }
    return std::nullopt;
}

}  // namespace

std::optional<FftAxis> FftAxis::make(int points, int max_radix, int max_passes) {
    std::optional<std::vector<int>> radices;
    for (int count = 0; count <= max_passes && !radices; ++count) radices = factorise(points, count, max_radix);
    if (!radices) return std::nullopt;

    FftAxis axis;
    axis.radices_ = *radices;
    axis.frequencies_.resize(points);
    axis.output_indices_.resize(points);
    for (int frequency = 0; frequency < points; ++frequency) {
        const int output_index =
            reverse_digits(frequency, static_cast<int>(radices->size()), [&](int pass) { return (*radices)[pass]; });
        axis.output_indices_[frequency] = output_index;
        axis.frequencies_[output_index] = frequency;
    }
    return axis;
}

}  // namespace ewaldine
