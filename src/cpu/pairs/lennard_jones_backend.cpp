// The Lennard-Jones term.
#include "backend/lennard_jones_atom_terms.hpp"
#include "cpu/pairs/backends.hpp"
#include "cpu/pairs/lennard_jones_tables.hpp"
#include "cpu/pairs/neighbour_list.hpp"
#include "cpu/runtime/reduce_range.hpp"

namespace ewaldine::cpu {

namespace {

template <class Real>
class LennardJonesTerm final : public PairTerm<Real> {
public:
    /// `accumulate` is as for LennardJonesResults::write.
    LennardJonesTerm(const LennardJonesModel& model, const LennardJonesShape<double>& exact_shape,
                     const LennardJonesConstants<Real>& constants, const LennardJonesResults<Real>& results,
                     bool accumulate)
        : model_(model), exact_shape_(exact_shape), constants_(constants), results_(results), accumulate_(accumulate) {}

    void sum_page(const PageTask<Real>& task, const ListPage& page, PairTotals& totals) const override {
        std::get<LennardJonesKernel<Real>>(get_lennard_jones_kernels())(constants_, task, page, totals);
    }

    [[nodiscard]] ExactPair compute_exact_pair(int target, int source, double r2) const override {
        const LennardJonesCoefficients<double> pair = model_.get_coefficients(target, source);
        const bool is_coincident = r2 < square(kLennardJonesCoincidence);
        if (is_coincident && (pair.c6 != 0 || pair.c12 != 0)) return {.error = pack_overlap_error(target, source)};
        const double mesh_c6 = get_mesh_charge(model_.source, model_.factors[target]) *
                               get_mesh_charge(model_.source, model_.factors[source]);
        // A coincident pair without coefficients still cancels its term on the mesh.
        const double inverse = is_coincident ? 0 : 1 / std::sqrt(r2);
        return {compute_lennard_jones(exact_shape_.form, exact_shape_, pair, mesh_c6, r2, inverse)};
    }

    [[nodiscard]] double write_outputs(const SummedAtoms<Real>& atoms) const override {
        const LennardJonesResults<Real> results = results_;  // Stores cannot alias a local copy.
        EnergySum total;
        for (int k = 0; k < atoms.count; ++k) {
            results.write(atoms.ids[k], read_pair_sum(atoms.sums + k * get_sum_size(atoms.level), atoms.level),
                          accumulate_, total);
        }
        return total.energy;
    }

private:
    const LennardJonesModel& model_;
    const LennardJonesShape<double>& exact_shape_;
    LennardJonesConstants<Real> constants_;
    LennardJonesResults<Real> results_;
    bool accumulate_;
};

/// The atoms whose outputs can be non-zero: the members, and those of listed pairs.
std::vector<int> list_active_atoms(const LennardJonesModel& model) {
    const ExclusionListView listed = model.listed_pairs.partners.view();
    std::vector<int> atoms;
    for (int atom = 0; atom < model.atom_count; ++atom) {
        if (model.is_member(atom) || listed.begin(atom) < listed.end(atom)) atoms.push_back(atom);
    }
    return atoms;
}

/// The elements of the buffer and of the atoms' virials are written and read for active atoms only.
template <class Real>
class CpuLennardJonesBackend final : public LennardJonesBackend {
public:
    CpuLennardJonesBackend(SharedExecutor executor, const LennardJonesSetup& setup)
        : executor_(std::move(executor)),
          model_(setup.model),
          exclusions_(setup.exclusions),
          exact_shape_(model_->make_shape<double>(setup.mesh_split)),
          tables_(setup),
          active_atoms_(list_active_atoms(*model_)),
          mesh_charges_(list_mesh_charges(*model_)) {}

    void compute_terms(const LennardJonesArgs& args) override {
        const ParallelExecutor& executor = *executor_;
        const LennardJonesModel& model = *model_;
        const LennardJonesResults<Real> results{model.energy_unit, model.cutoff,
                                                args.has_atom_outputs ? buffer_.reserve(model.atom_count) : nullptr,
                                                args.atom_virials};
        const bool has_listed_pairs = !model.listed_pairs.coefficients.empty();
        const EnergySum listed_sum = has_listed_pairs ? sum_listed_pairs(args, results) : EnergySum{};

        const ListArgs list_args{{.positions = args.positions, .keys = tables_.get_keys()},
                                 args.reduced_lattice.given,
                                 model.cutoff,
                                 args.skin,
                                 args.atom_spacing,
                                 exclusions_.view()};
        if (!list_.update(executor, list_args))
            list_.build(executor, list_args, {model.members.data(), static_cast<int>(model.members.size())}, nullptr);
        const LennardJonesTerm<Real> term(model, exact_shape_, tables_.prepare_constants(executor.size), results,
                                          has_listed_pairs);
        EnergySum pair_sum =
            list_.sum_pairs(executor, term, select_sum_level(args.pair_outputs, args.atom_virials != nullptr));
        for (double& element : pair_sum.virial) element *= model.energy_unit;
        if (args.sums == nullptr) return;
        args.sums->pairs = pair_sum;
        args.sums->listed = listed_sum;
    }

    void add_atom_outputs(const LennardJonesOutputArgs& args) override {
        const TailCorrection* tails = model_->atom_tails.empty() ? nullptr : model_->atom_tails.data();
        visit_range(*executor_, get_active_count(),
                    [args, tails, buffer = buffer_.data(), atoms = active_atoms_.data()](int k) {
                        add_lennard_jones_outputs(args, buffer, tails, 1, atoms[k]);
                    });
    }

    [[nodiscard]] ConstView get_mesh_charges() const override {
        return mesh_charges_.empty() ? ConstView{} : scalars(mesh_charges_.data(), mesh_charges_.size());
    }

    NeighbourListControl& get_neighbour_list() override { return list_; }

private:
    [[nodiscard]] int get_active_count() const { return static_cast<int>(active_atoms_.size()); }

    /// Validates the active atoms, and overwrites their outputs.
    EnergySum sum_listed_pairs(const LennardJonesArgs& args, const LennardJonesResults<Real>& results) {
        const Lattice& lattice = args.reduced_lattice.given;
        const ListedPairView list{model_->listed_pairs.partners.view(), model_->listed_pairs.coefficients.data()};
        return reduce_range(*executor_, get_active_count(), partial_sums_, [&](int k, EnergySum& sum) {
            const int atom = active_atoms_[k];
            if (!is_usable_position(lattice.fractional(load_vector(args.positions, atom))))
                return pack_error(ErrorKind::Position, atom);
            return compute_listed_pairs(args.positions, lattice, list, results, atom, sum);
        });
    }

    SharedExecutor executor_;
    std::shared_ptr<const LennardJonesModel> model_;
    ExclusionList exclusions_;
    LennardJonesShape<double> exact_shape_;
    LennardJonesTables<Real> tables_;
    std::vector<int> active_atoms_;
    std::vector<double> mesh_charges_;
    NeighbourList<Real> list_;
    Buffer<RealSpaceOutput<Real>> buffer_;
    Buffer<EnergySum> partial_sums_;
};

}  // namespace

std::unique_ptr<LennardJonesBackend> make_lennard_jones_backend(const SharedExecutor& executor,
                                                                const LennardJonesSetup& setup, Precision precision) {
    return make_in_precision<LennardJonesBackend, CpuLennardJonesBackend>(precision, executor, setup);
}

}  // namespace ewaldine::cpu
