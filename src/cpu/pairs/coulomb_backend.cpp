// The pair and exclusion terms of a split.
#include <optional>

#include "cpu/pairs/backends.hpp"
#include "cpu/pairs/charged_atoms.hpp"
#include "cpu/pairs/exclusion_kernels.hpp"
#include "cpu/pairs/neighbour_list.hpp"
#include "cpu/pairs/pair_kernels.hpp"
#include "cpu/runtime/reduce_range.hpp"

namespace ewaldine::cpu {

namespace {

template <class Real>
CoulombConstants<Real> make_coulomb_constants(const RealSpaceSplit& split) {
    const PairPolynomials<double>& exact = split.polynomials;
    CoulombConstants<Real> constants{{{}, {}, exact.terms}, 0, split.dispersion};
    double mean_power = 1;  // Of 2 r^2 - 1 over the unit ball. Integration by parts gives the recurrence.
    double mean_error = 0;
    for (int k = 0; k < exact.terms; ++k) {
        constants.polynomials.potential[k] = static_cast<Real>(std::ldexp(exact.potential[k], k));
        constants.polynomials.force[k] = static_cast<Real>(std::ldexp(exact.force[k], k));
        mean_power = (3 - 2 * k * mean_power) / (3 + 2 * k);
        mean_error += (static_cast<Real>(exact.potential[k]) - exact.potential[k]) * mean_power;
    }
    constants.potential_offset = static_cast<Real>(mean_error);
    return constants;
}

template <class Real>
class CoulombTerm final : public PairTerm<Real> {
public:
    /// `targets` are the atoms or the probes, and `source_charges` the atoms'.
    CoulombTerm(const RealSpaceSplit& split, const CoulombConstants<Real>& constants, const PairArgs& targets,
                const ConstView& source_charges, RealSpaceOutput<Real>* direct)
        : split_(split),
          constants_(constants),
          targets_(targets),
          source_charges_(source_charges),
          results_(targets, split.reach, direct) {}

    void sum_page(const PageTask<Real>& task, const ListPage& page, PairTotals& totals) const override {
        std::get<CoulombKernel<Real>>(get_coulomb_kernels())(constants_, task, page, totals);
    }

    /// A neutral atom or a probe may coincide with a charge. Its potential then omits the singular term.
    [[nodiscard]] ExactPair compute_exact_pair(int target, int source, double r2) const override {
        const auto long_range = horner(split_.polynomials.potential.data(), split_.polynomials.terms, 2 * r2 - 1);
        ExactPair pair{{-long_range.value, 4 * long_range.slope},
                       load_charge(targets_.atoms.charges, target),
                       load(source_charges_, source)};
        const PerturbationMask& mask = targets_.perturbation_mask;
        if (r2 >= square(coincidence(split_.dispersion))) {
            const BareTerm<double> bare = compute_bare_term(split_.dispersion, 1 / std::sqrt(r2));
            pair.term = {pair.term.potential + bare.potential, pair.term.force + bare.force};
        } else if (targets_.atoms.charges.data != nullptr && mask.is_charged(target, pair.target_charge) &&
                   mask.is_charged(source, pair.source_charge)) {
            pair.error = mask.coincidence(target, source);
        }
        return pair;
    }

    [[nodiscard]] double write_outputs(const SummedAtoms<Real>& atoms) const override {
        const PairResults<Real> results = results_;  // Stores cannot alias a local copy.
        for (int k = 0; k < atoms.count && results.direct != nullptr; ++k)
            __builtin_prefetch(results.direct + atoms.ids[k], 1);
        EnergySum total;
        for (int k = 0; k < atoms.count; ++k) {
            results.add(atoms.ids[k], atoms.records[k].attribute,
                        read_pair_sum(atoms.sums + k * get_sum_size(atoms.level), atoms.level), total);
        }
        return total.energy;
    }

    [[nodiscard]] double get_energy_unit() const { return results_.potential_unit; }

private:
    const RealSpaceSplit& split_;
    const CoulombConstants<Real>& constants_;
    const PairArgs& targets_;
    ConstView source_charges_;
    PairResults<Real> results_;
};

template <class Real>
class CpuPairBackend final : public PairBackend {
public:
    explicit CpuPairBackend(SharedExecutor executor) : executor_(std::move(executor)) {}

    void set_split(const RealSpaceSplit& split) override {
        split_ = split;
        constants_ = make_coulomb_constants<Real>(split);
        list_.reset();
    }

    void set_exclusions(ExclusionList exclusions) override {
        exclusions_ = std::move(exclusions);
        list_.reset();
    }

    NeighbourListControl& get_neighbour_list() override { return list_; }

    void compute_atom_terms(const PairArgs& args) override {
        buffered_outputs_ = args.has_atom_outputs ? direct_.reserve(args.count) : nullptr;
        const AtomTermTask<Real> task{args, *split_,
                                      has(args.terms, Terms::Exclusions) ? exclusions_.view() : ExclusionListView{},
                                      buffered_outputs_};
        const auto kernel = std::get<AtomTermKernel<Real>>(get_atom_term_kernels());
        args.sums->atoms = reduce_chunks(*executor_, args.count, partial_sums_, [&](int begin, int end, AtomSum& sum) {
            return kernel(task, begin, end, sum);
        });
    }

    void compute_pair_term(const PairArgs& args) override {
        const ParallelExecutor& executor = *executor_;
        const AtomSource atoms{args.atoms.positions, args.atoms.charges};
        const ListArgs list_args{atoms,     args.reduced_lattice.given, split_->reach,
                                 args.skin, args.atom_spacing,          exclusions_.view()};
        if (!charged_atoms_.is_current(executor, args) || !list_.update(executor, list_args)) {
            list_.invalidate();
            charged_atoms_.partition(executor, args);
            list_.build(executor, list_args, charged_atoms_.get_charged(), args.perturbation_mask.perturbed);
        }
        source_charges_ = args.atoms.charges;
        args.sums->pairs = {};
        if (args.sorts_only) return;

        const CoulombTerm<Real> term(*split_, constants_, args, source_charges_, buffered_outputs_);
        const SumLevel level = select_sum_level(args.pair_outputs, args.direct_virials != nullptr);
        if (const AtomSubset uncharged = charged_atoms_.get_uncharged(); args.has_potentials && uncharged.count > 0)
            list_.sum_at_targets(executor, term, SumLevel::Potential, {atoms, uncharged, true});
        EnergySum& sum = args.sums->pairs = list_.sum_pairs(executor, term, level);
        for (double& element : sum.virial) element *= term.get_energy_unit();
    }

    void write_atom_outputs(const AtomOutputArgs& args) override {
        const double density = args.get_charge_density();
        const RealSpaceOutput<Real>* direct = args.has_buffered_outputs ? buffered_outputs_ : nullptr;
        visit_range(*executor_, args.count, [=](int i) { write_atom(args, density, direct, Real{1}, i); });
    }

    void compute_pair_term_at_probes(const PairArgs& probes) override {
        buffered_outputs_ = direct_.reserve(probes.count);
        std::fill_n(buffered_outputs_, probes.count, RealSpaceOutput<Real>{});
        const CoulombTerm<Real> term(*split_, constants_, probes, source_charges_, buffered_outputs_);
        list_.sum_at_targets(*executor_, term, select_sum_level(probes.pair_outputs, false),
                             {{probes.atoms.positions}, {nullptr, probes.count}, false});
    }

private:
    SharedExecutor executor_;
    std::optional<RealSpaceSplit> split_;
    CoulombConstants<Real> constants_{};
    ExclusionList exclusions_;
    ChargedAtoms charged_atoms_;
    NeighbourList<Real> list_;
    ConstView source_charges_;  ///< Of the last compute_pair_term.
    Buffer<RealSpaceOutput<Real>> direct_;
    RealSpaceOutput<Real>* buffered_outputs_ = nullptr;
    Buffer<AtomSum> partial_sums_;
};

}  // namespace

std::unique_ptr<PairBackend> make_pair_backend(const SharedExecutor& executor, Precision precision) {
    return make_in_precision<PairBackend, CpuPairBackend>(precision, executor);
}

}  // namespace ewaldine::cpu
