#include "cpu/pairs/pair_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pairs/coulomb_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/pairs/page_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
class CoulombInteraction {
public:
    static constexpr bool kHasCharges = true;

    HWY_INLINE CoulombInteraction(const CoulombConstants<Real>& constants, const PageTask<Real>& /*task*/)
        : polynomials_(constants.polynomials),
          potential_offset_(constants.potential_offset),
          term_count_(constants.polynomials.terms),
          dispersion_(constants.dispersion) {}

    HWY_INLINE void load_cluster(const std::array<AtomRecord<Real>, kClusterSize>& /*records*/) {}

    template <bool kHasPotential>
    HWY_INLINE void evaluate(PairBatch<Real>& batch, int count) const {
        evaluate_polynomial(polynomials_.force.data(), term_count_ - 1, batch.r2.data(), count, batch.force.data());
        if constexpr (kHasPotential)
            evaluate_polynomial(polynomials_.potential.data(), term_count_, batch.r2.data(), count,
                                batch.potential.data());
        if (dispersion_) return add_bare_terms<kHasPotential, true>(batch, count);
        add_bare_terms<kHasPotential, false>(batch, count);
    }

private:
    using V = Vec<Real>;

    /// Eight chains in flight hide the latency of Horner's rule.
    static HWY_INLINE void evaluate_polynomial(const Real* coefficients, int term_count, const ClusterVectors<Real>* r2,
                                               int count, ClusterVectors<Real>* values) {
        int k = 0;
        for (; k + 2 <= count; k += 2) evaluate_chains<2>(coefficients, term_count, r2 + k, values + k);
        if (k < count) evaluate_chains<1>(coefficients, term_count, r2 + k, values + k);
    }

    template <int kVectorCount>
    static HWY_INLINE void evaluate_chains(const Real* coefficients, int term_count, const ClusterVectors<Real>* r2,
                                           ClusterVectors<Real>* values) {
        constexpr int kChainCount = kVectorCount * kClusterSize;
        V t[kChainCount];
        V sums[kChainCount];
        EWALDINE_UNROLL
        for (int n = 0; n < kChainCount; ++n) {
            t[n] = r2[n / kClusterSize][n % kClusterSize] - broadcast<Real>(0.5);
            sums[n] = broadcast(coefficients[term_count - 1]);
        }
        int power = term_count - 2;
        do {
            EWALDINE_UNROLL
            for (int n = 0; n < kChainCount; ++n) sums[n] = hn::MulAdd(sums[n], t[n], broadcast(coefficients[power]));
        } while (--power >= 0);
        EWALDINE_UNROLL
        for (int n = 0; n < kChainCount; ++n) values[n / kClusterSize][n % kClusterSize] = sums[n];
    }

    template <bool kHasPotential, bool kDispersion>
    HWY_INLINE void add_bare_terms(PairBatch<Real>& batch, int count) const {
        const V offset = broadcast(potential_offset_);
        for (int k = 0; k < count; ++k) {
            EWALDINE_UNROLL
            for (int i = 0; i < kClusterSize; ++i) {
                const V inverse = compute_inverse_root<Real>(batch.r2[k][i]);
                const V inverse2 = inverse * inverse;
                const V bare = kDispersion ? inverse2 * inverse2 * inverse2 : inverse;
                const V slope = kDispersion ? broadcast<Real>(6) * inverse2 : inverse2;
                batch.template store_terms<kHasPotential>(k, i, hn::MulAdd(slope, bare, batch.force[k][i]),
                                                          kHasPotential ? bare - batch.potential[k][i] + offset : bare);
            }
        }
    }

    const PairPolynomials<Real>& polynomials_;
    Real potential_offset_;
    int term_count_;
    bool dispersion_;
};

template <class Real>
void sum_coulomb_page(const CoulombConstants<Real>& constants, const PageTask<Real>& task, const ListPage& page,
                      PairTotals& totals) {
    sum_page_at_level<CoulombInteraction<Real>>(constants, task, page, totals);
}

BothPrecisions<CoulombKernel> get_coulomb_table() { return {sum_coulomb_page<float>, sum_coulomb_page<double>}; }

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_coulomb_table);

BothPrecisions<CoulombKernel> get_coulomb_kernels() { return HWY_DYNAMIC_DISPATCH(get_coulomb_table)(); }

}  // namespace ewaldine::cpu
#endif
