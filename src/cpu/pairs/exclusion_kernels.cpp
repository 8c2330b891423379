#include "cpu/pairs/exclusion_kernels.hpp"

#include <limits>

#include "cpu/pairs/search_geometry.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pairs/exclusion_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

/// The terms of consecutive entries of an exclusion list, in the usual case: the partner is within the reach, is its
/// own nearest image, and does not coincide with the atom if the pair has a scale. Other entries get a NaN potential.
class EntryChunk {
public:
    static constexpr int kCapacity = 256;

    /// The atoms [begin, end) must have at most kCapacity entries.
    HWY_NOINLINE EntryChunk(const PairArgs& args, const RealSpaceSplit& split, const ExclusionListView& list, int begin,
                            int end)
        : first_entry_(get_first_entry(list, begin)), count_(get_first_entry(list, end) - first_entry_) {
        if (count_ == 0) return;
        if (args.atoms.positions.precision == Precision::Single) {
            load_entries<float>(args.atoms, list, begin, std::min(end, list.atoms));
        } else {
            load_entries<double>(args.atoms, list, begin, std::min(end, list.atoms));
        }
        compute_terms(split, get_shortest_vector(args.reduced_lattice.given) / 2, list.scales != nullptr);
    }

    static EWALDINE_HD int get_first_entry(const ExclusionListView& list, int atom) {
        return list.atoms == 0 ? 0 : list.starts[std::min(atom, list.atoms)];
    }

    /// The sum of the entries [begin, end) of the list.
    template <bool kHasVirial>
    [[nodiscard]] HWY_INLINE ExclusionTerm sum_entries(int begin, int end) const {
        ExclusionTerm sum;
        for (int k = begin - first_entry_; k < end - first_entry_; ++k) {
            sum.potential += potentials_[k];
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) sum.field[c] += fields_[c][k];
            EWALDINE_UNROLL
            for (int c = 0; c < (kHasVirial ? 6 : 0); ++c)
                sum.virial[c] += fields_[symmetric_row(c)][k] * r_[symmetric_column(c)][k];
        }
        return sum;
    }

private:
    using V = Vec<double>;
    static constexpr int kL = kLanes<double>;
    static constexpr int kChainCount = 4;  ///< Hides the latency of Horner's rule.
    using Row = std::array<double, kCapacity>;
    static_assert(kCapacity % (kChainCount * kL) == 0);

    template <class Scalar>
    HWY_INLINE void load_entries(const Atoms& atoms, const ExclusionListView& list, int begin, int end) {
        // With a known precision, `load` has no branch.
        ConstView positions = atoms.positions;
        positions.precision = kPrecisionOf<Scalar>;
        const ConstView charges = atoms.charges;
        const int* partners = list.partners + first_entry_;
        for (int atom = begin, k = 0; atom < end; ++atom) {
            const Vector position = load_vector(positions, atom);
            for (const int entry_end = list.starts[atom + 1] - first_entry_; k < entry_end; ++k) {
                EWALDINE_UNROLL
                for (int c = 0; c < 3; ++c) r_[c][k] = position[c] - load(positions, partners[k], c);
                charges_[k] = load(charges, partners[k]);
            }
        }
        if (list.scales != nullptr) std::copy_n(list.scales + first_entry_, count_, scales_.begin());
        for (int k = count_; k % (kChainCount * kL) != 0; ++k)
            r_[0][k] = r_[1][k] = r_[2][k] = charges_[k] = scales_[k] = 0;
    }

    HWY_INLINE void compute_terms(const RealSpaceSplit& split, double inradius, bool has_scales) {
        const hn::ScalableTag<double> d;
        const PairPolynomials<double>& polynomials = split.polynomials;
        const double potential_unit = compute_bare_term(split.dispersion, 1 / split.reach).potential;
        const V max_r2 = broadcast(square(std::min(split.reach, 0.999 * inradius)));
        const V argument_scale = broadcast(2 / square(split.reach));
        const V to_potential = broadcast(-potential_unit);
        const V to_force = broadcast(4 * potential_unit / square(split.reach));
        for (int first = 0; first < count_; first += kChainCount * kL) {
            V t[kChainCount];
            V values[kChainCount];
            V slopes[kChainCount];
            EWALDINE_UNROLL
            for (int n = 0; n < kChainCount; ++n) {
                t[n] = hn::MulSub(get_r2(first + n * kL), argument_scale, broadcast(1.0));
                values[n] = broadcast(polynomials.potential[polynomials.terms - 1]);
                slopes[n] = hn::Zero(d);
            }
            for (int power = polynomials.terms - 2; power >= 0; --power) {
                EWALDINE_UNROLL
                for (int n = 0; n < kChainCount; ++n) {
                    slopes[n] = hn::MulAdd(slopes[n], t[n], values[n]);
                    values[n] = hn::MulAdd(values[n], t[n], broadcast(polynomials.potential[power]));
                }
            }
            EWALDINE_UNROLL
            for (int n = 0; n < kChainCount; ++n) {
                const int k = first + n * kL;
                V potential = hn::IfThenElse(get_r2(k) < max_r2, values[n] * to_potential, get_nan());
                V force = slopes[n] * to_force;
                if (has_scales) add_scaled_terms(split, k, potential, force);
                const V charge = hn::Load(d, &charges_[k]);
                hn::Store(charge * potential, d, &potentials_[k]);
                EWALDINE_UNROLL
                for (int c = 0; c < 3; ++c) hn::Store(charge * force * hn::Load(d, &r_[c][k]), d, &fields_[c][k]);
            }
        }
    }

    HWY_INLINE void add_scaled_terms(const RealSpaceSplit& split, int k, V& potential, V& force) const {
        const hn::ScalableTag<double> d;
        const V scale = hn::Load(d, &scales_[k]);
        const V r2 = get_r2(k);
        const auto is_apart = r2 > broadcast(square(coincidence(split.dispersion) * split.reach));
        const V inverse = hn::IfThenElseZero(scale != hn::Zero(d),
                                             broadcast(1.0) / hn::Sqrt(hn::IfThenElse(is_apart, r2, get_nan())));
        const V inverse2 = inverse * inverse;
        const V bare = scale * (split.dispersion ? inverse2 * inverse2 * inverse2 : inverse);
        potential += bare;
        force = hn::MulAdd(broadcast(split.dispersion ? 6.0 : 1.0) * inverse2, bare, force);
    }

    [[nodiscard]] HWY_INLINE V get_r2(int k) const {
        const hn::ScalableTag<double> d;
        const V x = hn::Load(d, &r_[0][k]);
        const V y = hn::Load(d, &r_[1][k]);
        const V z = hn::Load(d, &r_[2][k]);
        return hn::MulAdd(x, x, hn::MulAdd(y, y, z * z));
    }

    static HWY_INLINE V get_nan() { return broadcast(std::numeric_limits<double>::quiet_NaN()); }

    alignas(64) std::array<Row, 3> r_;
    Row charges_;
    Row scales_;
    std::array<Row, 3> fields_;
    Row potentials_;
    int first_entry_;
    int count_;
};

/// Adds only the atom's exclusion term to `sum`.
template <class Real>
HWY_NOINLINE PackedError visit_unusual_atom(const AtomTermTask<Real>& task, int atom, EnergySum& sum) {
    AtomSum atom_sum;
    const PackedError error = visit_atom(task.args, task.split, task.exclusions, atom, task.direct, atom_sum);
    sum += atom_sum.exclusions;
    return error;
}

/// Validates the positions of atoms [begin, end), and writes their exclusion term.
template <class Real, bool kHasVirial>
HWY_INLINE PackedError visit_chunk(const AtomTermTask<Real>& task, int begin, int end, EnergySum& total) {
    const PairArgs args = task.args;  // Stores cannot alias a local copy.
    const ExclusionListView list = task.exclusions;
    RealSpaceOutput<Real>* direct = task.direct;
    const EntryChunk chunk(task.args, task.split, task.exclusions, begin, end);
    std::array<int, EntryChunk::kCapacity> unusual_atoms;
    int unusual_count = 0;
    EnergySum sum;
    for (int atom = begin; atom < end; ++atom) {
        const ExclusionTerm term = chunk.sum_entries<kHasVirial>(list.begin(atom), list.end(atom));
        const Vector fraction = args.reduced_lattice.given.fractional(load_vector(args.atoms.positions, atom));
        if (HWY_UNLIKELY(std::isnan(term.potential) || args.perturbation_mask.is_perturbed(atom) ||
                         !is_usable_position(fraction))) {
            unusual_atoms[unusual_count++] = atom;
            continue;
        }
        write_exclusion_term(args, term, load(args.atoms.charges, atom), atom, direct, sum);
    }
    total += sum;
    PackedError error = kNoError;
    for (int k = 0; k < unusual_count; ++k) error = std::min(error, visit_unusual_atom(task, unusual_atoms[k], total));
    return error;
}

/// Validates and sums the charges of atoms [begin, end).
HWY_NOINLINE PackedError sum_charges(ConstView charges, int begin, int end, AtomSum& total) {
    AtomSum sum;
    PackedError error = kNoError;
    for (int atom = begin; atom < end; ++atom) {
        const double charge = load(charges, atom);
        sum.charge += charge;
        sum.square_charge += square(charge);
        if (HWY_UNLIKELY(!is_usable_charge(charge))) error = std::min(error, pack_error(ErrorKind::Charge, atom));
    }
    total += sum;
    return error;
}

template <class Real>
PackedError visit_atoms(const AtomTermTask<Real>& task, int begin, int end, AtomSum& sum) {
    PackedError error = sum_charges(task.args.atoms.charges, begin, end, sum);
    // Spreading checks the positions too, so terms that need none do not read them.
    if (has(task.args.terms, Terms::Mesh) && !has(task.args.terms, Terms::Pairs | Terms::Exclusions)) return error;
    while (begin < end) {
        const int first_entry = EntryChunk::get_first_entry(task.exclusions, begin);
        int atom_count = std::min(end - begin, EntryChunk::kCapacity);
        while (EntryChunk::get_first_entry(task.exclusions, begin + atom_count) - first_entry > EntryChunk::kCapacity)
            atom_count /= 2;
        const int chunk_end = begin + atom_count;
        if (chunk_end == begin) {
            error = std::min(error, visit_unusual_atom(task, begin++, sum.exclusions));
            continue;
        }
        error = std::min(error, task.args.pair_outputs == PairOutputs::Virial
                                    ? visit_chunk<Real, true>(task, begin, chunk_end, sum.exclusions)
                                    : visit_chunk<Real, false>(task, begin, chunk_end, sum.exclusions));
        begin = chunk_end;
    }
    return error;
}

BothPrecisions<AtomTermKernel> get_atom_term_table() { return {visit_atoms<float>, visit_atoms<double>}; }

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_atom_term_table);

BothPrecisions<AtomTermKernel> get_atom_term_kernels() { return HWY_DYNAMIC_DISPATCH(get_atom_term_table)(); }

}  // namespace ewaldine::cpu
#endif
