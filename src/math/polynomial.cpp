#include "math/polynomial.hpp"

#include <cmath>
#include <numbers>
#include <utility>

namespace ewaldine {

namespace {
constexpr Extended kExtendedPi = std::numbers::pi_v<Extended>;
}

Series fit_chebyshev_series(const std::function<Extended(Extended)>& function, int terms) {
    Series series(terms);
    for (int node = 0; node < terms; ++node) {
        const Extended x = std::cos(kExtendedPi * (node + 0.5L) / terms);
        const Extended weight = 2 * function(x) / terms;
        Extended previous = x;  // T(-1) = T(1).
        Extended current = 1;
        for (Extended& coefficient : series) {
            coefficient += weight * current;
            previous = std::exchange(current, 2 * x * current - previous);
        }
    }
    series[0] /= 2;
    return series;
}

Series to_monomials(std::span<const Extended> chebyshev) {
    const std::size_t terms = chebyshev.size();
    Series powers(terms);
    Series previous(terms + 1);
    Series current(terms + 1);
    previous[1] = 1;
    current[0] = 1;
    for (const Extended coefficient : chebyshev) {
        for (std::size_t k = 0; k < terms; ++k) powers[k] += coefficient * current[k];
        for (std::size_t k = 0; k <= terms; ++k) previous[k] = (k > 0 ? 2 * current[k - 1] : 0) - previous[k];
        std::swap(previous, current);
    }
    return powers;
}

Quadrature::Quadrature(int count) : nodes(count), weights(count) {
    for (int i = 0; i < count; ++i) {
        Extended x = std::cos(kExtendedPi * (i + 0.75L) / (count + 0.5L));
        Extended slope = 0;
        for (int newton = 0; newton < 6; ++newton) {
            Extended previous = 1;
            Extended legendre = x;
            for (int k = 2; k <= count; ++k) {
                previous = std::exchange(legendre, ((2 * k - 1) * x * legendre - (k - 1) * previous) / k);
            }
            slope = count * (x * legendre - previous) / (x * x - 1);
            x -= legendre / slope;
        }
        nodes[i] = (1 - x) / 2;
        weights[i] = 1 / ((1 - x * x) * slope * slope);
    }
}

}  // namespace ewaldine
