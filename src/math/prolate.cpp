#include "math/prolate.hpp"

#include <cmath>
#include <cstddef>
#include <utility>

namespace ewaldine {

Prolate::Prolate(double bandwidth) {
    // In normalised even Legendre polynomials, the prolate differential operator is tridiagonal and positive.
    const std::size_t size = 16 + static_cast<std::size_t>(0.6 * bandwidth);
    const auto c2 = square<Extended>(bandwidth);
    Series pivot(size);
    Series off_diagonal(size);
    for (std::size_t i = 0; i < size; ++i) {
        const Extended k = 2.0L * i;
        // The small shift keeps the matrix regular at zero bandwidth.
        pivot[i] = 0.01L + k * (k + 1) + c2 * (2 * k * (k + 1) - 1) / ((2 * k + 3) * (2 * k - 1));
        off_diagonal[i] = c2 * (k + 2) * (k + 1) / ((2 * k + 3) * std::sqrt((2 * k + 1) * (2 * k + 5)));
        if (i > 0) pivot[i] -= square(off_diagonal[i - 1]) / pivot[i - 1];
    }

    // Inverse iteration. The second eigenvalue is at least five times the first.
    Series vector(size);
    vector[0] = 1;
    for (int iteration = 0; iteration < 32; ++iteration) {
        for (std::size_t i = 1; i < size; ++i) vector[i] -= off_diagonal[i - 1] / pivot[i - 1] * vector[i - 1];
        vector[size - 1] /= pivot[size - 1];
        for (std::size_t i = size - 1; i-- > 0;) vector[i] = (vector[i] - off_diagonal[i] * vector[i + 1]) / pivot[i];
        const Extended first = vector[0];
        for (Extended& entry : vector) entry /= first;
    }

    even_.resize(2 * size);
    odd_.resize(2 * size);
    for (std::size_t k = 0; k < 2 * size; k += 2) {
        const Extended norm = 2.0L * k + 1;
        even_[k] = vector[k / 2] * std::sqrt(norm);
        odd_[k + 1] += even_[k] / norm;
        if (k > 0) odd_[k - 1] -= even_[k] / norm;
    }
}

Extended Prolate::legendre_sum(const Series& series, Extended x) {
    Extended sum = 0;
    Extended previous = 0;
    Extended legendre = 1;
    Extended k = 0;
    for (const Extended coefficient : series) {
        sum += coefficient * legendre;
        previous = std::exchange(legendre, ((2 * k + 1) * x * legendre - k * previous) / (k + 1));
        k += 1;
    }
    return sum;
}

}  // namespace ewaldine
