// Several lanes process one atom: the elements of a CPU vector, or adjacent GPU threads. A Lanes class provides
//   Scalar, Pack, kWidth    the element type, the value that one caller holds, and the lane count
//   get_indices()           each lane's index
//   is_first()              whether this caller stores the result
//   load(p, origin = 0)     p[lane] - origin, from doubles
//   select_if_less(a, b, x, y), compute_rsqrt(x), at(pack, lane), sum(pack)
//   Queue<Packs>            push(key, packs, add) and drain(add) pass each lane with key < 1 to add(packs), possibly
//                           in another lane, and fill unused lanes with zeros
#pragma once

#include "backend/batch/workspace.hpp"

namespace ewaldine::batch {

template <class Lanes, bool kDual>
EWALDINE_HD auto load_parts(const std::array<double*, 2>& parts, std::ptrdiff_t offset) {
    return maybe_dual<kDual>(Lanes::load(parts[0] + offset), Lanes::load(parts[kDual ? 1 : 0] + offset));
}

template <class Lanes, class Pack, class Number>
EWALDINE_HD Number select_if_less(const Pack& a, const Pack& b, const Number& x, const Number& y) {
    return maybe_dual<kIsDual<Number>>(Lanes::select_if_less(a, b, value_of(x), value_of(y)),
                                       Lanes::select_if_less(a, b, tangent_of(x), tangent_of(y)));
}

template <class Lanes, class Number>
EWALDINE_HD auto get_lane(const Number& x, int lane) {
    if constexpr (kIsDual<Number>) {
        return dual(Lanes::at(x.value, lane), Lanes::at(x.tangent, lane));
    } else {
        return Lanes::at(x, lane);
    }
}

template <class Lanes, class Number>
EWALDINE_HD auto reduce_lanes(const Number& x) {
    if constexpr (kIsDual<Number>) {
        return dual(Lanes::sum(x.value), Lanes::sum(x.tangent));
    } else {
        return Lanes::sum(x);
    }
}

}  // namespace ewaldine::batch
