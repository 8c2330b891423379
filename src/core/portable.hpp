// Macros and arithmetic helpers for code that is compiled for both the host and the device.
#pragma once

#include <array>
#include <numbers>

#ifdef __CUDACC__
#define EWALDINE_HD __host__ __device__ __forceinline__
#define EWALDINE_UNROLL _Pragma("unroll")
#define EWALDINE_KEEP_ROLLED _Pragma("unroll 1")
#define EWALDINE_INLINE_LAMBDA
#else
#define EWALDINE_HD inline __attribute__((always_inline))
#define EWALDINE_UNROLL _Pragma("GCC unroll 16")
#define EWALDINE_KEEP_ROLLED
#define EWALDINE_INLINE_LAMBDA __attribute__((always_inline))
#endif

namespace ewaldine {

inline constexpr double kPi = std::numbers::pi;

using Int3 = std::array<int, 3>;

/// A symmetric tensor as xx, yy, zz, xy, xz, yz.
template <class T>
using Symmetric = std::array<T, 6>;

/// The row and column of component `c` of a Symmetric.
EWALDINE_HD constexpr int symmetric_row(int c) { return c < 3 ? c : c / 5; }
EWALDINE_HD constexpr int symmetric_column(int c) { return c < 3 ? c : c == 3 ? 1 : 2; }

template <class T>
EWALDINE_HD constexpr T square(T x) {
    return x * x;
}

template <class T>
EWALDINE_HD constexpr T cube(T x) {
    return x * x * x;
}

template <class T>
EWALDINE_HD constexpr T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}

template <class T>
EWALDINE_HD constexpr T round_up(T a, T multiple) {
    return ceil_div(a, multiple) * multiple;
}

/// Division that rounds down, for a positive divisor.
EWALDINE_HD constexpr int floor_div(int a, int b) { return a >= 0 ? a / b : -((b - 1 - a) / b); }

/// Division by multiplication with a precomputed reciprocal. Exact while the dividend times the divisor is under 2^31.
struct Divisor {
    int value;
    unsigned inverse;

    Divisor() = default;
    EWALDINE_HD explicit Divisor(int divisor)
        : value(divisor), inverse(ceil_div(1U << 31, static_cast<unsigned>(divisor))) {}

    [[nodiscard]] EWALDINE_HD int quotient(int dividend) const {
        return static_cast<int>(static_cast<unsigned long long>(2U * dividend) * inverse >> 32);
    }
};

/// sum += weight * r (x) r.
template <class T>
EWALDINE_HD void add_outer(Symmetric<T>& sum, T weight, T x, T y, T z) {
    sum[0] += weight * x * x;
    sum[1] += weight * y * y;
    sum[2] += weight * z * z;
    sum[3] += weight * x * y;
    sum[4] += weight * x * z;
    sum[5] += weight * y * z;
}

}  // namespace ewaldine
