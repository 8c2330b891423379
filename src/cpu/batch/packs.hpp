// GCC vector types, which unlike Highway's have the operators that the generic formulas use.
#pragma once

#include <array>
#include <type_traits>

#include "core/portable.hpp"

namespace ewaldine::cpu {

template <class T, int kCount>
struct PackOf {
    // NOLINTNEXTLINE(modernize-use-using): an alias declaration drops the attribute.
    typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

/// A vector of several registers. GCC would keep a built-in vector of this length in memory.
template <class Register, int kCount>
struct LongPack {
    std::array<Register, kCount> parts;

    template <class Part>
    EWALDINE_HD static LongPack generate(const Part& part) {
        LongPack pack;
        EWALDINE_UNROLL
        for (int k = 0; k < kCount; ++k) part(pack.parts[k], k);
        return pack;
    }

#define EWALDINE_OPERATOR(A, B, sign, expression)                                                  \
    EWALDINE_HD friend LongPack operator sign(const A& a, const B& b) {                            \
        return generate([&](Register& part, int k) EWALDINE_INLINE_LAMBDA { part = expression; }); \
    }
    EWALDINE_OPERATOR(LongPack, LongPack, +, a.parts[k] + b.parts[k])
    EWALDINE_OPERATOR(LongPack, LongPack, -, a.parts[k] - b.parts[k])
    EWALDINE_OPERATOR(LongPack, LongPack, *, a.parts[k] * b.parts[k])
    EWALDINE_OPERATOR(double, LongPack, -, a - b.parts[k])
    EWALDINE_OPERATOR(double, LongPack, *, a* b.parts[k])
#undef EWALDINE_OPERATOR

    EWALDINE_HD LongPack operator-() const { return -1.0 * *this; }
    EWALDINE_HD void operator+=(const LongPack& other) { *this = *this + other; }
};

}  // namespace ewaldine::cpu
