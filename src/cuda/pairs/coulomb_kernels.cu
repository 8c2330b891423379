// The pair term of a split, for Coulomb or dispersion.
#include <optional>

#include "cuda/pairs/atoms.hpp"
#include "cuda/pairs/pair_kernel.cuh"
#include "cuda/pairs/pairs.hpp"

namespace ewaldine::cuda {

namespace {

/// Evaluates a polynomial of `term_count` terms, padded with zeros, at each target's argument. The lower terms are
/// unrolled, so that their coefficients are operands.
template <int kMinTerms, class Real>
__device__ __forceinline__ PerTarget<Real> evaluate_polynomial(const std::array<Real, kMaxPairTerms>& coefficients,
                                                               int term_count, const PerTarget<Real>& t) {
    constexpr int kMaxUnrolledTerms = sizeof(Real) == sizeof(float) ? 13 : 25;
    PerTarget<Real> values;
    const auto add_term = [&](const PerTarget<Real>& previous, int term) {
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) values[k] = previous[k] * t[k] + coefficients[term];
    };
    if constexpr (kMinTerms > kMaxUnrolledTerms) {
        values = {};
#pragma unroll 1
        for (int term = term_count - 1; term >= kMinTerms - 3; --term) add_term(values, term);
    } else {
        // The result holds the terms from kMinTerms - 3 up.
        if (term_count > kMinTerms) {
            add_term(evaluate_polynomial<kMinTerms + 2>(coefficients, term_count, t), kMinTerms - 2);
        } else {
            const Real last = coefficients[kMinTerms - 1];
            add_term({last, last, last, last}, kMinTerms - 2);
        }
        add_term(values, kMinTerms - 3);
    }
    return values;
}

template <class Real>
__device__ __forceinline__ PerTarget<Real> evaluate_whole_polynomial(
    const std::array<Real, kMaxPairTerms>& coefficients, int term_count, const PerTarget<Real>& t) {
    constexpr int kMinTerms = 8;
    PerTarget<Real> values = evaluate_polynomial<kMinTerms>(coefficients, term_count, t);
#pragma unroll
    for (int term = kMinTerms - 4; term >= 0; --term) {
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) values[k] = values[k] * t[k] + coefficients[term];
    }
    return values;
}

template <class Real, bool kDispersion>
struct SplitInteraction {
    using Site = Real;  ///< The charge.

    double cutoff;
    PairPolynomials<Real> polynomials;
    PairResults<Real> results;
    PerturbationMask perturbation_mask;
    bool has_uncharged_targets;
    PackedError* error;

    template <class LoadFactors>
    __device__ __forceinline__ Site load_site(Real value, const LoadFactors& /*load_factors*/) const {
        return value;
    }

    template <class LoadFactors>
    __device__ __forceinline__ Site load_target_site(Real value, const LoadFactors& /*load_factors*/) const {
        return value;
    }

    static __device__ Real get_coincidence_distance() { return static_cast<Real>(coincidence(kDispersion)); }

    /// The first slot that needs no sum.
    __device__ __forceinline__ int get_target_end(const ListView<Real>& list) const {
        return has_uncharged_targets ? INT_MAX : __ldg(list.targets.uncharged_start);
    }

    template <PairOutputs kOutputs>
    __device__ __forceinline__ void compute(const PerTarget<Site>& /*targets*/, Site source, const PerTarget<Real>& r2,
                                            PerTarget<BareTerm<Real>>& terms) const {
        PerTarget<Real> t;
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) t[k] = 2 * r2[k] - 1;
        const PerTarget<Real> force = evaluate_whole_polynomial(polynomials.force, polynomials.terms - 1, t);
        PerTarget<Real> potential{};
        if constexpr (kOutputs != PairOutputs::Field)
            potential = evaluate_whole_polynomial(polynomials.potential, polynomials.terms, t);
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) {
            const BareTerm<Real> bare = compute_bare_term(kDispersion, compute_rsqrt(r2[k]));
            terms[k] = {source * (bare.potential - potential[k]), source * (bare.force + force[k])};
        }
    }

    /// A neutral atom or a probe may lie on a charge. Its potential then leaves out the infinite part.
    __device__ BareTerm<double> compute_precisely(const IndexedSite<Site>& target, const IndexedSite<Site>& source,
                                                  double r2) const {
        const bool is_coincident = r2 < square(coincidence(kDispersion));
        if (is_coincident && source.site != 0 && target.index >= 0 &&
            perturbation_mask.is_charged(target.index, target.site))
            report_error(error, perturbation_mask.coincidence(target.index, source.index));
        const BareTerm<double> bare = compute_bare_term(kDispersion, is_coincident ? 0 : rsqrt(r2));
        const auto [potential, slope] = horner(polynomials.potential, polynomials.terms, 2 * r2 - 1);
        return {source.site * (bare.potential - potential), source.site * (bare.force + 4 * slope)};
    }

    __device__ __forceinline__ void write(int atom, Real charge, const PairSum<double>& sum, EnergySum& total) const {
        results.add(atom, charge, sum, total);
    }
};

template <class Real>
class CudaPairBackend final : public PairBackend {
public:
    explicit CudaPairBackend(const std::shared_ptr<StreamExecutor>& executor)
        : executor_(executor), context_(executor->context()), list_(context_) {}

    void set_split(const RealSpaceSplit& split) override { split_ = split; }

    void set_exclusions(ExclusionList list) override {
        const DeviceScope scope(context_.device);
        exclusions_ = DeviceExclusionList(context_, list);
        list_.invalidate();
    }

    void compute_atom_terms(const PairArgs& args) override {
        direct_ = args.has_atom_outputs ? direct_buffer_.reserve(context_, args.count) : nullptr;
        cuda::compute_atom_terms<Real>(context_, args, *split_, exclusions_.get_view(), direct_, atom_sums_,
                                       &args.sums->atoms, get_error_address());
    }

    void compute_pair_term(const PairArgs& args) override {
        ListView<Real> list =
            list_.update({args.count, split_->reach, args.atom_spacing, args.binned_atom_count, args.has_potentials},
                         {.positions = args.atoms.positions,
                          .lattice = args.reduced_lattice,
                          .skin = args.skin,
                          .charges = args.atoms.charges,
                          .perturbation_mask = args.perturbation_mask},
                         get_error_address());
        list.exclusions = exclusions_.get_view();
        if (!args.sorts_only) sum_fields(args, list, args.has_sums ? &args.sums->pairs : nullptr);
    }

    void write_atom_outputs(const AtomOutputArgs& args) override {
        cuda::write_atom_outputs(context_, args, args.has_buffered_outputs ? direct_ : nullptr,
                                 executor_->get_status_ref());
    }

    void compute_pair_term_at_probes(const PairArgs& probes) override {
        direct_ = direct_buffer_.clear(context_, probes.count);
        sum_fields(probes, list_.update_probes(probes.atoms.positions, probes.reduced_lattice, get_error_address()),
                   nullptr);
    }

    NeighbourListControl& get_neighbour_list() override { return list_; }

private:
    [[nodiscard]] PackedError* get_error_address() const { return executor_->get_status_ref().error(); }

    void sum_fields(const PairArgs& args, const ListView<Real>& list, EnergySum* sum) {
        PairPolynomials<Real> polynomials{{}, {}, split_->polynomials.terms};
        std::ranges::copy(split_->polynomials.potential, polynomials.potential.begin());
        std::ranges::copy(split_->polynomials.force, polynomials.force.begin());
        const auto launch_variant = [&](auto dispersion) {
            const SplitInteraction<Real, dispersion> interaction{
                split_->reach,          polynomials,         {args, split_->reach, direct_},
                args.perturbation_mask, args.has_potentials, get_error_address()};
            launch_pair_kernel(context_, list, interaction, args.pair_outputs, pair_sums_, sum);
        };
        if (split_->dispersion) return launch_variant(std::true_type{});
        launch_variant(std::false_type{});
    }

    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
    std::optional<RealSpaceSplit> split_;
    DeviceExclusionList exclusions_;
    NeighbourList<Real> list_;
    Buffer<RealSpaceOutput<Real>> direct_buffer_;
    RealSpaceOutput<Real>* direct_ = nullptr;
    GridSumBuffers<AtomSum> atom_sums_;
    GridSumBuffers<EnergySum> pair_sums_;
};

}  // namespace

std::unique_ptr<PairBackend> make_pair_backend(const std::shared_ptr<StreamExecutor>& executor, Precision precision) {
    return make_in_precision<PairBackend, CudaPairBackend>(precision, executor);
}

}  // namespace ewaldine::cuda
