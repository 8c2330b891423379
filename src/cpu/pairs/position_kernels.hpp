// The vectorised kernels that read the caller's positions.
#pragma once

#include <type_traits>

#include "core/access.hpp"
#include "core/packed_error.hpp"
#include "cpu/pairs/search_geometry.hpp"
#include "cpu/runtime/targets.hpp"

namespace ewaldine::cpu {

/// What the pair kernels read of one atom in a call.
template <class Real>
struct alignas(4 * sizeof(Real)) AtomRecord {
    static constexpr bool kIsFixedPoint = sizeof(Real) == sizeof(FixedPoint);
    using Coordinate = std::conditional_t<kIsFixedPoint, FixedPoint, double>;
    using Key = std::conditional_t<kIsFixedPoint, std::uint32_t, std::uint64_t>;

    std::array<Coordinate, 3> position;  ///< Of the image that is nearest to the reference position.
    Real attribute;                      ///< A charge, or the bits of a Key.
};

/// The caller's atoms.
struct AtomSource {
    ConstView positions;
    ConstView charges = {};     ///< Without data, the charges are 1.
    const int* keys = nullptr;  ///< If not null, these replace the charges as AtomRecord::attribute.
};

/// Some of the caller's atoms.
struct AtomSubset {
    const int* ids = nullptr;  ///< If null, they are the first `count` atoms.
    int count = 0;

    [[nodiscard]] int get_id(int index) const { return ids != nullptr ? ids[index] : index; }
};

struct BinLocation {
    int column;
    int depth;  ///< The index of the bin within the column.
};

/// The atoms' positions when a list was built, wrapped into the cell. The arrays are indexed by slot, which is an
/// atom's index in sorted order, and are padded by one vector.
struct ReferencePositions {
    std::array<double*, 3> fractions;
    std::array<FixedPoint*, 3> coordinates;  ///< In the cell of the build, even for probes that are sorted later.
};

template <class Real>
struct RecordUpdate {
    const SearchGeometry& geometry;
    const Lattice& lattice;  ///< The current one.
    AtomSource source;
    AtomSubset sorted_atoms;
    ReferencePositions references;
    bool sets_references;
    double max_displacement;
    AtomRecord<Real>* records;
};

/// update_records writes whole vectors, so its range must begin at a multiple of this.
inline constexpr int kPositionChunkSize = 64;

template <class Real>
struct PositionKernels {
    int lane_count;  ///< Of the vectors of Real in all kernels.
    /// Writes the bins of elements [begin, end) of `atoms`. Returns the first invalid position's error, or kNoError.
    PackedError (*locate_atoms)(const Lattice& lattice, const Int3& bins, const ConstView& positions,
                                const AtomSubset& atoms, int begin, int end, BinLocation* locations);
    /// Writes the records of slots [begin, end). Returns false if a position is invalid or has moved too far.
    bool (*update_records)(const RecordUpdate<Real>& update, int begin, int end);
};

BothPrecisions<PositionKernels> get_position_kernels();

}  // namespace ewaldine::cpu
