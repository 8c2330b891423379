#include "plan/uniform_terms_backend.hpp"

namespace ewaldine {
namespace {

class UniformTermsBackend final : public PairBackend, public NeighbourListControl {
public:
    explicit UniformTermsBackend(DeviceQueue& queue) : queue_(queue) {}

    void set_split(const RealSpaceSplit& /*split*/) override {}
    void set_exclusions(ExclusionList /*exclusions*/) override {}

    void compute_atom_terms(const PairArgs& args) override {
        require(!has(args.terms, Terms::Pairs | Terms::Exclusions),
                "this device supplies only the mesh, self and background terms, but terms = ",
                static_cast<unsigned>(args.terms), " includes pairs or exclusions");
        auto* total = queue_.reserve_scratch<ReductionResult>(Scratch::ChargeSums, 1);
        queue_.launch_elementwise(SumCharges{{args.count, total}, args.atoms, args.reduced_lattice});
        queue_.launch_elementwise(StoreChargeSums{{1}, total, args.sums});
    }

    void write_atom_outputs(const AtomOutputArgs& args) override {
        queue_.launch_elementwise(WriteUniformTerms{{args.count}, args});
    }

    // compute_atom_terms has thrown before either of these is called.
    void compute_pair_term(const PairArgs& /*args*/) override {}
    void compute_pair_term_at_probes(const PairArgs& /*probes*/) override {}

    NeighbourListControl& get_neighbour_list() override { return *this; }
    void reset() override {}
    [[nodiscard]] std::size_t get_build_count() const override { return 0; }

private:
    DeviceQueue& queue_;
};

}  // namespace

std::unique_ptr<PairBackend> make_uniform_terms_backend(DeviceQueue& queue) {
    return std::make_unique<UniformTermsBackend>(queue);
}

}  // namespace ewaldine
