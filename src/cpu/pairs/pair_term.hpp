// What a neighbour list needs of an interaction. Lengths are in units of its cutoff.
#pragma once

#include <span>

#include "backend/atom_terms.hpp"
#include "cpu/pairs/list_page.hpp"
#include "cpu/pairs/pair_blocks.hpp"
#include "cpu/pairs/position_kernels.hpp"

namespace ewaldine::cpu {

/// What the kernels sum. Each includes those before it.
enum class SumLevel {
    Field,
    Potential,  ///< With the total virial, which takes few instructions.
    AtomVirial,
};

inline SumLevel select_sum_level(PairOutputs outputs, bool has_atom_virials) {
    return has_atom_virials                ? SumLevel::AtomVirial
           : outputs == PairOutputs::Field ? SumLevel::Field
                                           : SumLevel::Potential;
}

/// An atom's sums are the members of PairSum in order, padded to a multiple of four.
constexpr int get_sum_size(SumLevel level) { return level == SumLevel::AtomVirial ? 12 : 4; }

template <class Real>
PairSum<double> read_pair_sum(const Real* sums, SumLevel level) {
    PairSum<double> sum{{sums[0], sums[1], sums[2]}, sums[3], {}};
    if (level == SumLevel::AtomVirial) std::copy_n(sums + 4, 6, sum.virial.begin());
    return sum;
}

/// The term of one pair, in double precision.
struct ExactPair {
    BareTerm<double> term{};
    double target_charge = 1;
    double source_charge = 1;
    PackedError error = kNoError;
};

/// The final sums of consecutive slots.
template <class Real>
struct SummedAtoms {
    SumLevel level;
    int count;
    const int* ids;
    const AtomRecord<Real>* records;
    const Real* sums;
};

/// The sums over pairs that belong to no atom.
struct PairTotals {
    Symmetric<double> virial{};
    PackedError error = kNoError;

    PairTotals& operator+=(const PairTotals& other) {
        for (int c = 0; c < 6; ++c) virial[c] += other.virial[c];
        error = std::min(error, other.error);
        return *this;
    }
};

template <class Real>
struct PageTask;

/// An interaction, bound to the outputs of one call. Several threads call it at once.
template <class Real>
class PairTerm {
public:
    /// Adds the page's pairs to the task's sums and to `totals`.
    virtual void sum_page(const PageTask<Real>& task, const ListPage& page, PairTotals& totals) const = 0;
    /// For the caller's atoms `target` and `source`, with `r2` below 1.
    [[nodiscard]] virtual ExactPair compute_exact_pair(int target, int source, double r2) const = 0;
    /// Converts the sums to outputs, and returns the atoms' energy.
    [[nodiscard]] virtual double write_outputs(const SummedAtoms<Real>& atoms) const = 0;

protected:
    ~PairTerm() = default;
};

/// The targets or the sources of a page.
template <class Real>
struct PageAtoms {
    const AtomRecord<Real>* records;  ///< Indexed as in the segments.
    const int* ids;                   ///< By slot.
    ConstView positions;
};

template <class Real>
struct PageTask {
    const PairTerm<Real>& term;
    SumLevel level;
    const SearchGeometry& geometry;
    const Lattice& lattice;  ///< The current one.
    double cutoff;
    PageAtoms<Real> targets;
    PageAtoms<Real> sources;
    int thread = 0;

    // A half shell has the first two, and a full shell the last.
    std::span<const BlockColumn> block_columns = {};
    Real* block_sums = nullptr;
    double* target_sums = nullptr;

    /// From a difference of records' coordinates to units of the cutoff.
    [[nodiscard]] double get_coordinate_scale() const {
        return (AtomRecord<Real>::kIsFixedPoint ? geometry.quantum : 1) / cutoff;
    }

    /// A source's coordinates less these are its position relative to the first atom of the segment's cluster.
    [[nodiscard]] EWALDINE_HD auto get_origin(const Segment& segment) const {
        auto origin = targets.records[segment.first_index].position;
        if (segment.image == Int3{}) return origin;
        const Vector translation = SearchGeometry::get_translation(lattice.vectors, segment.image);
        for (int c = 0; c < 3; ++c) {
            if constexpr (AtomRecord<Real>::kIsFixedPoint) {
                origin[c] -= geometry.to_fixed_point(translation[c]);
            } else {
                origin[c] -= translation[c];
            }
        }
        return origin;
    }
};

/// The difference of two records' coordinates.
EWALDINE_HD std::int32_t subtract_coordinates(FixedPoint a, FixedPoint b) { return static_cast<std::int32_t>(a - b); }
EWALDINE_HD double subtract_coordinates(double a, double b) { return a - b; }

}  // namespace ewaldine::cpu
