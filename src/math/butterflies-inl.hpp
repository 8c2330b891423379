// Complex arithmetic and small transforms, on numbers or on vectors. Each of Highway's targets needs a copy compiled
// for it, so this is included inside a namespace, after math/fft.hpp and definitions of splat<T>(double) and
// negated(T).

template <class T>
EWALDINE_HD Complex<T> operator+(Complex<T> a, Complex<T> b) {
    return {a.re + b.re, a.im + b.im};
}

template <class T>
EWALDINE_HD Complex<T> operator-(Complex<T> a, Complex<T> b) {
    return {a.re - b.re, a.im - b.im};
}

template <class T>
EWALDINE_HD Complex<T> operator*(Complex<T> a, Complex<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T>
EWALDINE_HD Complex<T> operator*(T factor, Complex<T> a) {
    return {factor * a.re, factor * a.im};
}

template <class T>
EWALDINE_HD Complex<T> conjugate(Complex<T> a) {
    return {a.re, negated(a.im)};
}

template <class T>
EWALDINE_HD Complex<T> times_minus_i(Complex<T> a) {
    return {a.im, negated(a.re)};
}

/// A forward transform in registers, in natural order.
template <int kPoints, class T>
EWALDINE_HD void transform(Complex<T> (&v)[kPoints]) {
    constexpr int kA = get_first_factor(kPoints);
    constexpr int kB = kPoints / kA;
    constexpr UnitRoots<kPoints> kRoots;
    if constexpr (kPoints == 2) {
        const Complex<T> difference = v[0] - v[1];
        v[0] = v[0] + v[1];
        v[1] = difference;
    } else if constexpr (kB == 1) {
        // An odd prime. Opposite points share their cosines and sines.
        constexpr int kHalf = kPoints / 2;
        const Complex<T> first = v[0];
        Complex<T> sums[kHalf];
        Complex<T> differences[kHalf];
        EWALDINE_UNROLL
        for (int j = 0; j < kHalf; ++j) {
            sums[j] = v[j + 1] + v[kPoints - 1 - j];
            differences[j] = v[j + 1] - v[kPoints - 1 - j];
            v[0] = v[0] + sums[j];
        }
        EWALDINE_UNROLL
        for (int k = 1; k <= kHalf; ++k) {
            Complex<T> even = first + splat<T>(kRoots.at[k].re) * sums[0];
            Complex<T> odd = splat<T>(kRoots.at[k].im) * differences[0];
            EWALDINE_UNROLL
            for (int j = 1; j < kHalf; ++j) {
                even = even + splat<T>(kRoots.at[(j + 1) * k % kPoints].re) * sums[j];
                odd = odd + splat<T>(kRoots.at[(j + 1) * k % kPoints].im) * differences[j];
            }
            v[k] = even - times_minus_i(odd);
            v[kPoints - k] = even + times_minus_i(odd);
        }
    } else {
        // Coprime factors need no twiddles between them (Good and Thomas).
        constexpr bool kCoprime = std::gcd(kA, kB) == 1;
        Complex<T> rows[kA][kB];
        EWALDINE_UNROLL
        for (int b = 0; b < kB; ++b) {
            Complex<T> column[kA];
            EWALDINE_UNROLL
            for (int a = 0; a < kA; ++a) column[a] = v[(kB * a + (kCoprime ? kA : 1) * b) % kPoints];
            transform(column);
            EWALDINE_UNROLL
            for (int a = 0; a < kA; ++a) {
                const int twiddle_index = kCoprime ? 0 : a * b;
                rows[a][b] = twiddle_index == 0             ? column[a]
                             : 4 * twiddle_index == kPoints ? times_minus_i(column[a])
                                                            : Complex<T>{splat<T>(kRoots.at[twiddle_index].re),
                                                                         splat<T>(kRoots.at[twiddle_index].im)} *
                                                                  column[a];
            }
        }
        EWALDINE_UNROLL
        for (int a = 0; a < kA; ++a) transform(rows[a]);
        EWALDINE_UNROLL
        for (int k = 0; k < kPoints; ++k) v[k] = rows[k % kA][kCoprime ? k % kB : k / kA];
    }
}
