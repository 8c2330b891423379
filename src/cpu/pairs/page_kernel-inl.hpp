// The loop over a page of a neighbour list, for any interaction. Compiled once for each of Highway's targets.
//
// Neighbours fill the lanes, and each of the cluster's atoms is broadcast in turn. One loop for the whole pair term
// would be bound by latency, so each batch of neighbours passes through several short loops.
#if defined(EWALDINE_CPU_PAGE_KERNEL_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef EWALDINE_CPU_PAGE_KERNEL_INL_HPP
#undef EWALDINE_CPU_PAGE_KERNEL_INL_HPP
#else
#define EWALDINE_CPU_PAGE_KERNEL_INL_HPP
#endif

#include "cpu/pairs/close_pairs.hpp"
#include "cpu/runtime/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {

/// One vector for each of a cluster's atoms.
template <class Real>
using ClusterVectors = std::array<Vec<Real>, kClusterSize>;

/// `x` must be in the range of normal floats.
template <class Real>
HWY_INLINE Vec<Real> compute_inverse_root(Vec<Real> x) {
    // The estimate has 12 or 14 bits on x86, but only 9 where Highway emulates it.
    if constexpr (!HWY_ARCH_X86 || (HWY_TARGET & (HWY_SCALAR | HWY_EMU128)) != 0) {
        return broadcast<Real>(1) / hn::Sqrt(x);
    } else if constexpr (sizeof(Real) == sizeof(float)) {
        const auto estimate = ApproximateReciprocalSqrt(x);
        return hn::MulAdd(hn::NegMulAdd(x * estimate, estimate, broadcast<Real>(1)), estimate * broadcast<Real>(0.5),
                          estimate);
    } else {
        // The series of (1 - h)^(-1/2) converges to 5e-17 in five terms, and is faster than a root and a division.
        const hn::ScalableTag<Real> d;
        const auto estimate = PromoteTo(d, ApproximateReciprocalSqrt(DemoteTo(hn::Rebind<float, decltype(d)>(), x)));
        const auto h = hn::NegMulAdd(x, estimate * estimate, broadcast<Real>(1));
        auto series = hn::MulAdd(h, broadcast<Real>(35.0 / 128), broadcast<Real>(5.0 / 16));
        series = hn::MulAdd(h, hn::MulAdd(h, series, broadcast<Real>(3.0 / 8)), broadcast<Real>(0.5));
        return hn::MulAdd(estimate * h, series, estimate);
    }
}

/// The pairs of a cluster with some vectors of sources.
template <class Real>
struct PairBatch {
    /// With more, the batch would crowd the first-level cache. It also keeps the arrays from lying a multiple of 4 KiB
    /// apart, where loads alias earlier stores.
    static constexpr int kCapacity = sizeof(Vec<Real>) > 32 ? 14 : 28;

    std::array<Quad<Real>, kCapacity> sources;  ///< The position relative to the cluster, and the attribute.
    std::array<ClusterVectors<Real>, kCapacity> r2;
    std::array<ClusterVectors<Real>, kCapacity> force;  ///< Over r, for unit charges.
    std::array<ClusterVectors<Real>, kCapacity> potential;

    /// Stores the terms of vector k with the cluster's atom i, or zeros where they are beyond the cutoff.
    template <bool kHasPotential>
    HWY_INLINE void store_terms(int k, int i, Vec<Real> force_term, Vec<Real> potential_term) {
        const auto is_in_range = r2[k][i] < broadcast<Real>(1);
        force[k][i] = hn::IfThenElseZero(is_in_range, force_term);
        if constexpr (kHasPotential) potential[k][i] = hn::IfThenElseZero(is_in_range, potential_term);
    }
};

/// `Interaction` has these members:
/// - kHasCharges, which is true if the records' attributes multiply the terms;
/// - load_cluster(records), which takes kClusterSize records;
/// - evaluate<kHasPotential>(batch, vector_count), which calls PairBatch::store_terms for every pair.
template <class Real, SumLevel kLevel, class Interaction>
class PageKernel {
public:
    HWY_INLINE PageKernel(const PageTask<Real>& task, Interaction& interaction, PairTotals& totals)
        : task_(task),
          interaction_(interaction),
          totals_(totals),
          scale_(static_cast<Real>(task.get_coordinate_scale())) {}

    HWY_INLINE void sum_page(const ListPage& page) {
        for (int offset = 0; offset < page.size;) {
            const Segment first = page.read_segment(offset);
            load_cluster(first);
            int entry_count = 0;
            do {
                const Segment segment = page.read_segment(offset);
                if (segment.first_index != first.first_index) break;
                sum_segment(segment, &page.words[offset + ListPage::kHeaderSize]);
                offset += ListPage::kHeaderSize + segment.entry_count + segment.mask_count;
                entry_count += segment.entry_count;
            } while (offset < page.size && entry_count < kMaxTermsInSum);
            store_cluster(first);
        }
    }

private:
    using D = hn::ScalableTag<Real>;
    using V = Vec<Real>;
    using Triple = std::array<V, 3>;
    using Record = AtomRecord<Real>;
    static constexpr int kL = kLanes<Real>;
    static constexpr bool kHasPotential = kLevel != SumLevel::Field;
    static constexpr int kSumSize = get_sum_size(kLevel);
    static constexpr int kSumCount = kLevel == SumLevel::AtomVirial ? 10 : kHasPotential ? 4 : 3;
    /// Limits the rounding error of a cluster's sums in single precision.
    static constexpr int kMaxTermsInSum = 1024;
    /// Replaces the squared distance of an omitted pair. It exceeds every get_close_distance_squared.
    static constexpr Real kOmittedDistance2 = 2;

    HWY_INLINE void load_cluster(const Segment& segment) {
        std::array<Record, kClusterSize> records;
        std::array<std::array<Real, 3>, kClusterSize> r;
        Real extent2 = 0;
        EWALDINE_UNROLL
        for (int i = 0; i < kClusterSize; ++i) {
            records[i] = task_.targets.records[segment.first_index + std::min(i, segment.atom_count - 1)];
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) {
                r[i][c] =
                    scale_ * static_cast<Real>(subtract_coordinates(records[i].position[c], records[0].position[c]));
                positions_[i][c] = broadcast(r[i][c]);
            }
            extent2 = std::max(extent2, square(r[i][0]) + square(r[i][1]) + square(r[i][2]));
            charges_[i] = broadcast(records[i].attribute);
            EWALDINE_UNROLL
            for (int c = 0; c < kSumCount; ++c) sums_[i][c] = hn::Zero(D());
        }
        // Every neighbour is within 2.5 cutoffs of one of the cluster's atoms, so absent atoms get no pairs.
        for (int i = segment.atom_count; i < kClusterSize; ++i)
            positions_[i][0] = broadcast(2 * std::sqrt(extent2) + 4);
        close_distance2_ = broadcast(get_close_distance_squared<Real>(extent2, Record::kIsFixedPoint ? scale_ : 0));
        if constexpr (kHasPotential) virial_.fill(hn::Zero(D()));
        interaction_.load_cluster(records);
    }

    HWY_INLINE void sum_segment(const Segment& segment, const std::uint32_t* entries) {
        const auto origin = std::bit_cast<std::array<Real, 3>>(task_.get_origin(segment));
        const int vector_count = static_cast<unsigned>(segment.entry_count) / kL;
        const int plain_count = static_cast<unsigned>(segment.entry_count - segment.mask_count) / kL;
        for (int first = 0; first < vector_count; first += PairBatch<Real>::kCapacity) {
            const int count = std::min(PairBatch<Real>::kCapacity, vector_count - first);
            const std::uint32_t* batch_entries = entries + first * kL;
            load_sources(batch_entries, count, origin);
            if (HWY_UNLIKELY(compute_distances(count, plain_count - first, batch_entries + segment.mask_count)))
                divert_close_pairs(segment, batch_entries, count);
            interaction_.template evaluate<kHasPotential>(batch_, count);
            sum_at_sources(batch_entries, count);
            sum_at_cluster(count);
        }
    }

    HWY_INLINE void load_sources(const std::uint32_t* entries, int count, const std::array<Real, 3>& origin) {
        // Vector stores may alias anything but local copies.
        const auto* records = reinterpret_cast<const Real*>(task_.sources.records);
        const Triple origins{broadcast(origin[0]), broadcast(origin[1]), broadcast(origin[2])};
        const V scale = broadcast(scale_);
        for (int k = 0; k < count; ++k, entries += kL) {
            const Quad<Real> source =
                load_transposed<Real>([=](int lane) EWALDINE_INLINE_LAMBDA { return records + entries[lane]; });
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) batch_.sources[k][c] = scale * subtract_origin(source[c], origins[c]);
            batch_.sources[k][3] = source[3];
        }
    }

    /// The vectors from `plain_count` on have masks. Returns whether any pair is close.
    HWY_INLINE bool compute_distances(int count, int plain_count, const std::uint32_t* masks) {
        const std::array<Triple, kClusterSize> positions = positions_;
        V min_r2 = close_distance2_;
        for (int k = 0; k < count; ++k) {
            ClusterVectors<Real> r2;
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                const auto [x, y, z] = get_separation(batch_.sources[k], positions, i);
                r2[i] = hn::MulAdd(x, x, hn::MulAdd(y, y, z * z));
            }
            if (HWY_UNLIKELY(k >= plain_count)) apply_masks(masks + k * kL, r2);
            V vector_min = r2[0];
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                batch_.r2[k][i] = r2[i];
                if (i > 0) vector_min = hn::Min(vector_min, r2[i]);
            }
            min_r2 = hn::Min(min_r2, vector_min);
        }
        return !hn::AllFalse(D(), min_r2 < close_distance2_);
    }

    static HWY_INLINE V subtract_origin(V coordinate, V origin) {
        if constexpr (Record::kIsFixedPoint) {
            const hn::RebindToUnsigned<D> du;
            const auto difference = hn::BitCast(du, coordinate) - hn::BitCast(du, origin);
            return hn::ConvertTo(D(), hn::BitCast(hn::RebindToSigned<D>(), difference));
        } else {
            return coordinate - origin;
        }
    }

    /// From the cluster's atom i, of which the first is the origin.
    static HWY_INLINE Triple get_separation(const Quad<Real>& r, const std::array<Triple, kClusterSize>& positions,
                                            int i) {
        if (i == 0) return {r[0], r[1], r[2]};
        return {r[0] - positions[i][0], r[1] - positions[i][1], r[2] - positions[i][2]};
    }

    static HWY_INLINE void apply_masks(const std::uint32_t* masks, ClusterVectors<Real>& r2) {
        const hn::RebindToUnsigned<D> du;
        hn::Vec<decltype(du)> bits;
        if constexpr (sizeof(Real) == sizeof(std::uint32_t)) {
            bits = hn::LoadU(du, masks);
        } else {
            bits = hn::PromoteTo(du, hn::LoadU(hn::Rebind<std::uint32_t, D>(), masks));
        }
        EWALDINE_UNROLL
        for (int i = 0; i < kClusterSize; ++i) {
            const auto is_omitted = hn::RebindMask(D(), hn::TestBit(bits, hn::Set(du, 1U << i)));
            r2[i] = hn::IfThenElse(is_omitted, broadcast(kOmittedDistance2), r2[i]);
        }
    }

    HWY_NOINLINE void divert_close_pairs(const Segment& segment, const std::uint32_t* entries, int count) {
        for (int k = 0; k < count; ++k) {
            for (int i = 0; i < segment.atom_count; ++i) {
                const auto is_close = batch_.r2[k][i] < close_distance2_;
                batch_.r2[k][i] = hn::IfThenElse(is_close, broadcast(kOmittedDistance2), batch_.r2[k][i]);
                for (unsigned lanes = to_bits(D(), is_close); lanes != 0; lanes &= lanes - 1) {
                    const std::uint32_t entry = entries[k * kL + std::countr_zero(lanes)];
                    add_close_pair(task_, segment, i, static_cast<int>(entry / kEntryScale), totals_);
                }
            }
        }
    }

    static HWY_INLINE V multiply_by_charge(V value, V charge) {
        return Interaction::kHasCharges ? value * charge : value;
    }

    static HWY_INLINE void add_times_charge(V& sum, V value, V charge) {
        sum = Interaction::kHasCharges ? hn::MulAdd(value, charge, sum) : sum + value;
    }

    /// Adds a pair to an atom's sums, apart from its field. `force` includes the other atom's charge.
    static HWY_INLINE void add_potential_and_virial(V* sums, V potential, V other_charge, V force, const Triple& r) {
        if constexpr (kHasPotential) add_times_charge(sums[3], potential, other_charge);
        EWALDINE_UNROLL
        for (int c = 4; c < kSumCount; ++c)
            sums[c] = hn::MulAdd(force * r[symmetric_row(c - 4)], r[symmetric_column(c - 4)], sums[c]);
    }

    HWY_INLINE void sum_at_sources(const std::uint32_t* entries, int count) {
        Real* const block_sums = task_.block_sums;
        if (!kHasPotential && block_sums == nullptr) return;
        const ClusterVectors<Real> charges = charges_;
        std::array<Triple, kClusterSize> dipoles;
        EWALDINE_UNROLL
        for (int k = 3; k < 3 * kClusterSize; ++k)
            dipoles[k / 3][k % 3] = multiply_by_charge(positions_[k / 3][k % 3], charges[k / 3]);
        for (int k = 0; k < count; ++k, entries += kL) {
            // The field is the sum of q_i f_i (r - r_i), expanded so that it needs no separations.
            const Quad<Real>& source = batch_.sources[k];
            const ClusterVectors<Real>& force = batch_.force[k];
            V weight = multiply_by_charge(force[0], charges[0]);
            EWALDINE_UNROLL
            for (int i = 1; i < kClusterSize; ++i) add_times_charge(weight, force[i], charges[i]);
            std::array<V, kSumSize> sums;
            sums.fill(hn::Zero(D()));
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) {
                V moment = force[1] * dipoles[1][c];
                EWALDINE_UNROLL
                for (int i = 2; i < kClusterSize; ++i) moment = hn::MulAdd(force[i], dipoles[i][c], moment);
                sums[c] = hn::MulSub(weight, source[c], moment);
            }
            EWALDINE_UNROLL
            for (int i = 0; i < (kHasPotential ? kClusterSize : 0); ++i) {
                add_potential_and_virial(sums.data(), batch_.potential[k][i], charges[i],
                                         multiply_by_charge(force[i], charges[i]),
                                         get_separation(source, positions_, i));
            }
            add_total_virial(sums.data(), source[3], source.data());
            if (HWY_UNLIKELY(block_sums == nullptr)) continue;
            EWALDINE_UNROLL
            for (int c = 0; c < kSumSize; c += 4) {
                add_transposed<Real>({sums[c], sums[c + 1], sums[c + 2], sums[c + 3]},
                                     [=](int lane) EWALDINE_INLINE_LAMBDA {
                                         return block_sums + std::size_t{kSumSize / 4} * entries[lane] + c;
                                     });
            }
        }
    }

    HWY_INLINE void sum_at_cluster(int count) {
        constexpr int kGroupSize = kLevel == SumLevel::AtomVirial ? 1 : 2;  // Its sums stay in registers.
        const std::array<Triple, kClusterSize> positions = positions_;
        EWALDINE_UNROLL
        for (int first = 0; first < kClusterSize; first += kGroupSize) {
            V sums[kGroupSize][kSumCount];
            EWALDINE_UNROLL
            for (int n = 0; n < kGroupSize * kSumCount; ++n)
                sums[n / kSumCount][n % kSumCount] = sums_[first + n / kSumCount][n % kSumCount];
            for (int k = 0; k < count; ++k) {
                const Quad<Real>& source = batch_.sources[k];
                EWALDINE_UNROLL
                for (int g = 0; g < kGroupSize; ++g) {
                    const Triple r = get_separation(source, positions, first + g);
                    const V force = multiply_by_charge(batch_.force[k][first + g], source[3]);
                    EWALDINE_UNROLL
                    for (int c = 0; c < 3; ++c) sums[g][c] = hn::NegMulAdd(force, r[c], sums[g][c]);
                    if constexpr (kHasPotential)
                        add_potential_and_virial(sums[g], batch_.potential[k][first + g], source[3], force, r);
                }
            }
            EWALDINE_UNROLL
            for (int n = 0; n < kGroupSize * kSumCount; ++n)
                sums_[first + n / kSumCount][n % kSumCount] = sums[n / kSumCount][n % kSumCount];
        }
    }

    /// The virial of a cluster's pairs is the sum of force times position over their atoms.
    HWY_INLINE void add_total_virial(const V* field, V charge, const V* r) {
        EWALDINE_UNROLL
        for (int c = 0; c < (kHasPotential ? 6 : 0); ++c)
            virial_[c] =
                hn::MulAdd(multiply_by_charge(field[symmetric_row(c)], charge), r[symmetric_column(c)], virial_[c]);
    }

    HWY_INLINE void store_cluster(const Segment& segment) {
        EWALDINE_UNROLL
        for (int i = 0; i < kClusterSize; ++i) {
            if (i >= segment.atom_count) break;
            if (i > 0) add_total_virial(sums_[i].data(), charges_[i], positions_[i].data());
            const std::ptrdiff_t offset = std::ptrdiff_t{kSumSize} * (segment.first_index + i);
            alignas(16) std::array<Real, kSumSize> sums{};
            add_all_lanes<kSumCount>(sums_[i].data(),
                                     task_.block_sums != nullptr ? task_.block_sums + offset : sums.data());
            for (int c = 0; c < kSumCount && task_.block_sums == nullptr; ++c) task_.target_sums[offset + c] += sums[c];
        }
        if constexpr (kHasPotential) {
            alignas(16) std::array<Real, 8> virial{};
            add_all_lanes<6>(virial_.data(), virial.data());
            for (int c = 0; c < 6; ++c) totals_.virial[c] += virial[c];
        }
    }

    /// `sums` has kCount elements, rounded up to a multiple of four.
    template <int kCount>
    static HWY_INLINE void add_all_lanes(const V* vectors, Real* sums) {
        EWALDINE_UNROLL
        for (int first = 0; first < kCount; first += 4) {
            Quad<Real> quad;
            EWALDINE_UNROLL
            for (int c = 0; c < 4; ++c) quad[c] = first + c < kCount ? vectors[first + c] : hn::Zero(D());
            add_lane_sums<Real>(quad, sums + first);
        }
    }

    PairBatch<Real> batch_;
    std::array<Triple, kClusterSize> positions_;
    ClusterVectors<Real> charges_;
    std::array<std::array<V, kSumCount>, kClusterSize> sums_;
    Symmetric<V> virial_;
    V close_distance2_;
    const PageTask<Real>& task_;
    Interaction& interaction_;
    PairTotals& totals_;
    Real scale_;
};

/// Runs the PageKernel of the task's level.
template <class Interaction, class Real, class Constants>
HWY_INLINE void sum_page_at_level(const Constants& constants, const PageTask<Real>& task, const ListPage& page,
                                  PairTotals& totals) {
    const auto run = [&]<SumLevel kLevel>() HWY_ATTR __attribute__((noinline)) {
        Interaction interaction(constants, task);
        PageKernel<Real, kLevel, Interaction>(task, interaction, totals).sum_page(page);
    };
    if (task.level == SumLevel::Field) return run.template operator()<SumLevel::Field>();
    if (task.level == SumLevel::Potential) return run.template operator()<SumLevel::Potential>();
    run.template operator()<SumLevel::AtomVirial>();
}

}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
