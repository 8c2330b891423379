#pragma GCC diagnostic ignored "-Wpsabi"  // Every function that takes a vector type is inlined.

#include "cpu/batch/packs.hpp"
#include "cpu/pairs/pair_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pairs/lennard_jones_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/pairs/page_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
class LennardJonesInteraction {
public:
    static constexpr bool kHasCharges = false;

    HWY_INLINE LennardJonesInteraction(const LennardJonesConstants<Real>& constants, const PageTask<Real>& task)
        : constants_(constants),
          shape_(constants.shape),
          rows_(constants.scratch->get(task.thread)),
          form_(constants.shape.form),
          source_(constants.source),
          has_one_type_(constants.type_count == 1) {
        if (!has_one_type_) return;
        coefficients_[0].c6.fill(broadcast(constants.table->c6));
        coefficients_[0].c12.fill(broadcast(constants.table->c12));
    }

    HWY_INLINE void load_cluster(const std::array<AtomRecord<Real>, kClusterSize>& records) {
        const int type_count = constants_.type_count;
        for (int i = 0; i < kClusterSize; ++i) {
            const std::size_t key = get_key(records[i]);
            cluster_parameters_[i] = constants_.parameters[key].values;
            const LennardJonesCoefficients<Real>* row = constants_.table + key * type_count;
            for (int type = 0; type < type_count; ++type) {
                rows_[type].c6[i] = row[type].c6;
                rows_[type].c12[i] = row[type].c12;
            }
        }
    }

    template <bool kHasPotential>
    HWY_INLINE void evaluate(PairBatch<Real>& batch, int count) {
        if (!has_one_type_) load_coefficients(batch, count);
        switch (form_) {
            case LennardJonesForm::Plain:
                return evaluate_plain_form<kHasPotential>(batch, count);
            case LennardJonesForm::PotentialSwitch:
                return evaluate_form<LennardJonesForm::PotentialSwitch, kHasPotential>(batch, count);
            case LennardJonesForm::ForceSwitch:
                return evaluate_form<LennardJonesForm::ForceSwitch, kHasPotential>(batch, count);
            default:
                return evaluate_form<LennardJonesForm::Mesh, kHasPotential>(batch, count);
        }
    }

private:
    using V = Vec<Real>;
    /// The type for the formulas that all devices share.
    using Pack = std::conditional_t<kLanes<Real> == 1, Real, typename PackOf<Real, kLanes<Real>>::Type>;
    static_assert(kClusterSize == 4, "a row of ClusterCoefficients is loaded as one record");

    struct Coefficients {
        ClusterVectors<Real> c6;
        ClusterVectors<Real> c12;
    };

    static EWALDINE_HD std::size_t get_key(const AtomRecord<Real>& record) {
        return std::bit_cast<typename AtomRecord<Real>::Key>(record.attribute);
    }

    static EWALDINE_HD std::size_t get_lane_key(const Quad<Real>& source, int lane) {
        typename AtomRecord<Real>::Key key;
        std::memcpy(&key, reinterpret_cast<const std::byte*>(&source[3]) + lane * sizeof key, sizeof key);
        return key;
    }

    [[nodiscard]] HWY_INLINE Quad<Real> load_parameters(const Quad<Real>& source) const {
        return load_transposed<Real>([&](int lane) EWALDINE_INLINE_LAMBDA {
            return constants_.parameters[get_lane_key(source, lane)].values.data();
        });
    }

    HWY_INLINE void load_coefficients(const PairBatch<Real>& batch, int count) {
        const auto* rows = rows_;
        for (int k = 0; k < count && source_ == CoefficientSource::Table; ++k) {
            const Quad<Real>& source = batch.sources[k];
            const Quad<Real> c6 = load_transposed<Real>(
                [&](int lane) EWALDINE_INLINE_LAMBDA { return rows[get_lane_key(source, lane)].c6.data(); });
            const Quad<Real> c12 = load_transposed<Real>(
                [&](int lane) EWALDINE_INLINE_LAMBDA { return rows[get_lane_key(source, lane)].c12.data(); });
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                coefficients_[k].c6[i] = c6[i];
                coefficients_[k].c12[i] = c12[i];
            }
        }
        for (int k = 0; k < count && source_ != CoefficientSource::Table; ++k) {
            const Quad<Real> source = load_parameters(batch.sources[k]);
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                const auto [c6, c12] = mix_coefficients<Pack>(
                    source_, {broadcast(cluster_parameters_[i][0]).raw, broadcast(cluster_parameters_[i][1]).raw},
                    {source[0].raw, source[1].raw});
                coefficients_[k].c6[i].raw = c6;
                coefficients_[k].c12[i].raw = c12;
            }
        }
    }

    /// It needs no root, and the divider works beside the multipliers.
    template <bool kHasPotential>
    HWY_INLINE void evaluate_plain_form(PairBatch<Real>& batch, int count) const {
        const Coefficients* pairs = coefficients_.data();
        const int stride = has_one_type_ ? 0 : 1;
        for (int k = 0; k < count; ++k, pairs += stride) {
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                const BareTerm<Pack> term = compute_bare_lennard_jones<Real, Pack>(
                    {pairs->c6[i].raw, pairs->c12[i].raw}, (broadcast<Real>(1) / batch.r2[k][i]).raw);
                const V shift = pairs->c12[i] * broadcast(shape_.shift.c12) - pairs->c6[i] * broadcast(shape_.shift.c6);
                batch.template store_terms<kHasPotential>(k, i, V{term.force}, V{term.potential} - shift);
            }
        }
    }

    template <LennardJonesForm kForm, bool kHasPotential>
    HWY_INLINE void evaluate_form(PairBatch<Real>& batch, int count) const {
        for (int k = 0; k < count; ++k) {
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) batch.force[k][i] = compute_inverse_root<Real>(batch.r2[k][i]);
        }
        const Coefficients* pairs = coefficients_.data();
        const int stride = has_one_type_ ? 0 : 1;
        for (int k = 0; k < count; ++k, pairs += stride) {
            const V mesh_charge =
                kForm == LennardJonesForm::Mesh ? load_parameters(batch.sources[k])[2] : broadcast<Real>(0);
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                const V mesh_c6 = mesh_charge * broadcast(cluster_parameters_[i][2]);
                const BareTerm<Pack> term =
                    compute_lennard_jones<Pack>(kForm, shape_, {pairs->c6[i].raw, pairs->c12[i].raw}, mesh_c6.raw,
                                                batch.r2[k][i].raw, batch.force[k][i].raw);
                batch.template store_terms<kHasPotential>(k, i, V{term.force}, V{term.potential});
            }
        }
    }

    std::array<Coefficients, PairBatch<Real>::kCapacity> coefficients_;  ///< With one type, only the first is used.
    const LennardJonesConstants<Real>& constants_;
    const LennardJonesShape<Real> shape_;
    LennardJonesConstants<Real>::ClusterCoefficients* rows_;
    std::array<std::array<Real, 4>, kClusterSize> cluster_parameters_;
    LennardJonesForm form_;
    CoefficientSource source_;
    bool has_one_type_;
};

template <class Real>
void sum_lennard_jones_page(const LennardJonesConstants<Real>& constants, const PageTask<Real>& task,
                            const ListPage& page, PairTotals& totals) {
    sum_page_at_level<LennardJonesInteraction<Real>>(constants, task, page, totals);
}

BothPrecisions<LennardJonesKernel> get_lennard_jones_table() {
    return {sum_lennard_jones_page<float>, sum_lennard_jones_page<double>};
}

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_lennard_jones_table);

BothPrecisions<LennardJonesKernel> get_lennard_jones_kernels() {
    return HWY_DYNAMIC_DISPATCH(get_lennard_jones_table)();
}

}  // namespace ewaldine::cpu
#endif
