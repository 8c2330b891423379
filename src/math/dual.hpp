// Dual numbers, for forward-mode automatic differentiation of formulas that are templated on the number type.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/portable.hpp"

namespace ewaldine {

/// A value and its directional derivative. T is a scalar or a SIMD vector.
template <class T>
struct Dual {
    T value;
    T tangent;
};

template <class T>
inline constexpr bool kIsDual = false;
template <class T>
inline constexpr bool kIsDual<Dual<T>> = true;

template <class T>
concept NonDual = !kIsDual<T>;

template <bool kDual, class T>
using MaybeDual = std::conditional_t<kDual, Dual<T>, T>;

template <class T>
EWALDINE_HD Dual<T> dual(const T& value, const T& tangent) {
    return {value, tangent};
}

/// Returns a Dual if kDual is true, and `value` otherwise.
template <bool kDual, class T>
EWALDINE_HD MaybeDual<kDual, T> maybe_dual(const T& value, const T& tangent) {
    if constexpr (kDual) {
        return {value, tangent};
    } else {
        return value;
    }
}

template <class T>
EWALDINE_HD auto value_of(const T& x) {
    if constexpr (kIsDual<T>) {
        return x.value;
    } else {
        return x;
    }
}

/// Returns the derivative, which is zero for a non-dual number.
template <class T>
EWALDINE_HD auto tangent_of(const T& x) {
    if constexpr (kIsDual<T>) {
        return x.tangent;
    } else {
        return T{};
    }
}

// clang-format off
template <class A> EWALDINE_HD auto operator-(const Dual<A>& a) { return dual(-a.value, -a.tangent); }
template <class A, class B> EWALDINE_HD auto operator+(const Dual<A>& a, const Dual<B>& b) { return dual(a.value + b.value, a.tangent + b.tangent); }
template <class A, class B> EWALDINE_HD auto operator-(const Dual<A>& a, const Dual<B>& b) { return dual(a.value - b.value, a.tangent - b.tangent); }
template <class A, class B> EWALDINE_HD auto operator*(const Dual<A>& a, const Dual<B>& b) { return dual(a.value * b.value, a.tangent * b.value + a.value * b.tangent); }
template <class A, NonDual B> EWALDINE_HD Dual<A> operator+(const Dual<A>& a, const B& b) { return {a.value + b, a.tangent}; }
template <class A, NonDual B> EWALDINE_HD Dual<A> operator-(const Dual<A>& a, const B& b) { return {a.value - b, a.tangent}; }
template <NonDual A, class B> EWALDINE_HD Dual<B> operator-(const A& a, const Dual<B>& b) { return {a - b.value, -b.tangent}; }
template <NonDual A, class B> EWALDINE_HD Dual<B> operator*(const A& a, const Dual<B>& b) { return {a * b.value, a * b.tangent}; }
template <NonDual A, class B> EWALDINE_HD Dual<B> operator/(const A& a, const Dual<B>& b) { return {a / b.value, -a * b.tangent / square(b.value)}; }
template <class A, class B> EWALDINE_HD void operator+=(Dual<A>& a, const B& b) { a = a + b; }
// clang-format on

template <class T>
EWALDINE_HD T square_root(const T& x) {
    const auto root = std::sqrt(value_of(x));
    return maybe_dual<kIsDual<T>>(root, tangent_of(x) / (2 * root));
}

}  // namespace ewaldine
