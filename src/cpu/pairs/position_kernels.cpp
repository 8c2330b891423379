#include "cpu/pairs/position_kernels.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pairs/position_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using Triple = std::array<Vec<double>, 3>;

/// Copies `kComponents` components of each of `count` atoms to `rows`, and prefetches those of the next chunk.
template <int kComponents>
HWY_INLINE void gather_components(const ConstView& view, AtomSubset atoms, int first, int count,
                                  double (*rows)[kPositionChunkSize]) {
    const std::ptrdiff_t stride = view.stride;
    const std::ptrdiff_t component_stride = view.component_stride;
    const auto gather = [&](const auto* data) HWY_ATTR {
        for (int k = 0; k < count; ++k) {
            __builtin_prefetch(data + stride * atoms.get_id(std::min(first + k + kPositionChunkSize, atoms.count - 1)));
            const auto* element = data + stride * atoms.get_id(first + k);
            EWALDINE_UNROLL
            for (int c = 0; c < kComponents; ++c) rows[c][k] = element[c * component_stride];
        }
    };
    if (view.precision == Precision::Single) return gather(static_cast<const float*>(view.data));
    gather(static_cast<const double*>(view.data));
}

/// The positions of consecutive elements of a subset, with one array for each component.
struct PositionChunk {
    HWY_NOINLINE PositionChunk(const ConstView& positions, const AtomSubset& atoms, int first, int end)
        : count(std::min(kPositionChunkSize, end - first)) {
        gather_components<3>(positions, atoms, first, count, rows);
        for (double* row : rows) std::fill(row + count, row + round_up(count, kLanes<double>), 0.0);
    }

    [[nodiscard]] HWY_INLINE Triple load(int k) const {
        return {hn::Load(Doubles(), rows[0] + k), hn::Load(Doubles(), rows[1] + k), hn::Load(Doubles(), rows[2] + k)};
    }

    HWY_ALIGN double rows[3][kPositionChunkSize];
    int count;
};

HWY_INLINE Vec<double> compute_dot(const Triple& r, double x, double y, double z) {
    return hn::MulAdd(r[0], broadcast(x), hn::MulAdd(r[1], broadcast(y), r[2] * broadcast(z)));
}

/// Both kernels call this, so an atom's reference position lies in its bin.
HWY_INLINE Triple to_fractional(const Lattice& lattice, const Triple& r) {
    const Matrix& m = lattice.reciprocal;
    return {compute_dot(r, m[0][0], m[0][1], m[0][2]), compute_dot(r, m[1][0], m[1][1], m[1][2]),
            compute_dot(r, m[2][0], m[2][1], m[2][2])};
}

HWY_INLINE Triple to_cartesian(const Lattice& lattice, const Triple& s) {
    const Matrix& m = lattice.vectors;
    return {compute_dot(s, m[0][0], m[1][0], m[2][0]), compute_dot(s, m[0][1], m[1][1], m[2][1]),
            compute_dot(s, m[0][2], m[1][2], m[2][2])};
}

/// As is_usable_position.
HWY_INLINE hn::Mask<Doubles> is_usable(const Triple& s) {
    return hn::Abs(s[0]) + hn::Abs(s[1]) + hn::Abs(s[2]) < broadcast(kMaxFraction);
}

PackedError locate_atoms(const Lattice& lattice, const Int3& bins, const ConstView& positions, const AtomSubset& atoms,
                         int begin, int end, BinLocation* locations) {
    const Doubles d;
    PackedError error = kNoError;
    for (int first = begin; first < end; first += kPositionChunkSize) {
        PositionChunk chunk(positions, atoms, first, end);
        for (int k = 0; k < chunk.count; k += kLanes<double>) {
            const Triple s = to_fractional(lattice, chunk.load(k));
            const auto is_valid = is_usable(s);
            if (HWY_UNLIKELY(!hn::AllTrue(d, is_valid))) {
                const int index = first + k + std::countr_one(to_bits(d, is_valid));
                error = std::min(error, pack_error(ErrorKind::Position, atoms.get_id(index)));
            }
            Triple bin;
            EWALDINE_UNROLL
            for (int a = 0; a < 3; ++a) {
                const auto fraction = hn::IfThenElseZero(is_valid, s[a] - hn::Floor(s[a]));
                bin[a] = hn::Min(hn::Floor(fraction * broadcast<double>(bins[a])), broadcast(bins[a] - 1.0));
            }
            hn::Store(hn::MulAdd(bin[0], broadcast<double>(bins[1]), bin[1]), d, chunk.rows[0] + k);
            hn::Store(bin[2], d, chunk.rows[1] + k);
        }
        for (int k = 0; k < chunk.count; ++k)
            locations[first + k] = {static_cast<int>(chunk.rows[0][k]), static_cast<int>(chunk.rows[1][k])};
    }
    return error;
}

/// Moves each atom of the chunk to the image that is nearest to its reference position. Returns as update_records.
template <class Real>
HWY_INLINE bool wrap_positions(const RecordUpdate<Real>& update, int first, PositionChunk& chunk) {
    const Doubles d;
    const Lattice lattice = update.lattice;  // Stores cannot alias a local copy.
    const std::array<double*, 3> fractions = update.references.fractions;
    const bool sets_references = update.sets_references;
    const auto max_distance2 = broadcast(square(update.max_displacement));
    bool is_valid = true;
    for (int k = 0; k < chunk.count; k += kLanes<double>) {
        const Triple r = chunk.load(k);
        const Triple s = to_fractional(lattice, r);
        Triple wraps;
        Triple displacement;
        EWALDINE_UNROLL
        for (int a = 0; a < 3; ++a) {
            if (sets_references) hn::Store(s[a] - hn::Floor(s[a]), d, fractions[a] + first + k);
            const auto reference = hn::Load(d, fractions[a] + first + k);
            wraps[a] = hn::Round(s[a] - reference);
            displacement[a] = s[a] - wraps[a] - reference;
        }
        const auto [x, y, z] = to_cartesian(lattice, displacement);
        const auto is_near = hn::And(is_usable(s), hn::MulAdd(x, x, hn::MulAdd(y, y, z * z)) <= max_distance2);
        is_valid &= std::countr_one(to_bits(d, is_near)) >= std::min(kLanes<double>, chunk.count - k);
        const Triple translation = to_cartesian(lattice, wraps);
        EWALDINE_UNROLL
        for (int c = 0; c < 3; ++c) hn::Store(r[c] - translation[c], d, chunk.rows[c] + k);
    }
    return is_valid;
}

/// Converts the fractions of slots [begin, end) to coordinates.
HWY_NOINLINE void write_reference_coordinates(const SearchGeometry& geometry, ReferencePositions references, int begin,
                                              int end) {
    const Matrix vectors = geometry.lattice.vectors;
    const auto [u, v, w] = references.fractions;
    for (int c = 0; c < 3; ++c) {
        for (int k = begin; k < end; ++k) {
            references.coordinates[c][k] =
                geometry.to_fixed_point(u[k] * vectors[0][c] + v[k] * vectors[1][c] + w[k] * vectors[2][c]);
        }
    }
}

template <class Real>
HWY_INLINE void write_records(const RecordUpdate<Real>& update, int first, const PositionChunk& chunk) {
    using Record = AtomRecord<Real>;
    const int count = chunk.count;
    FixedPoint coordinates[3][kPositionChunkSize];
    for (int c = 0; c < 3 && Record::kIsFixedPoint; ++c) {
        for (int k = 0; k < count; ++k) coordinates[c][k] = update.geometry.to_fixed_point(chunk.rows[c][k]);
    }
    Real attributes[kPositionChunkSize];
    if (const int* keys = update.source.keys) {
        for (int k = 0; k < count; ++k) {
            const typename Record::Key key = keys[update.sorted_atoms.ids[first + k]];
            attributes[k] = std::bit_cast<Real>(key);
        }
    } else if (update.source.charges.data != nullptr) {
        double charges[1][kPositionChunkSize];
        gather_components<1>(update.source.charges, update.sorted_atoms, first, count, charges);
        for (int k = 0; k < count; ++k) attributes[k] = static_cast<Real>(charges[0][k]);
    } else {
        std::fill_n(attributes, count, Real{1});
    }
    Record* records = update.records + first;
    for (int k = 0; k < count; ++k) {
        if constexpr (Record::kIsFixedPoint) {
            records[k] = {{coordinates[0][k], coordinates[1][k], coordinates[2][k]}, attributes[k]};
        } else {
            records[k] = {{chunk.rows[0][k], chunk.rows[1][k], chunk.rows[2][k]}, attributes[k]};
        }
    }
}

template <class Real>
bool update_records(const RecordUpdate<Real>& update, int begin, int end) {
    for (int first = begin; first < end; first += kPositionChunkSize) {
        PositionChunk chunk(update.source.positions, update.sorted_atoms, first, end);
        if (!wrap_positions(update, first, chunk) && !update.sets_references) return false;
        write_records(update, first, chunk);
    }
    if (update.sets_references) write_reference_coordinates(update.geometry, update.references, begin, end);
    return true;
}

BothPrecisions<PositionKernels> get_position_table() {
    return {{kLanes<float>, locate_atoms, update_records<float>},
            {kLanes<double>, locate_atoms, update_records<double>}};
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_position_table);

BothPrecisions<PositionKernels> get_position_kernels() { return HWY_DYNAMIC_DISPATCH(get_position_table)(); }

}  // namespace ewaldine::cpu
#endif
