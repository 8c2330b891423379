// The Lennard-Jones term.
#include "backend/lennard_jones_atom_terms.hpp"
#include "cuda/pairs/pair_kernel.cuh"
#include "cuda/pairs/pairs.hpp"

namespace ewaldine::cuda {

namespace {

constexpr int kListedPairThreads = 256;

/// The two common cases are compiled for a table and one form. The general kernel branches on both.
enum class Variant { PlainTable, ForceSwitchTable, General };

template <class Real>
struct LennardJonesParameters {
    double cutoff;
    LennardJonesShape<Real> shape;
    CoefficientSource source;
    const LennardJonesCoefficients<Real>* table;
    int type_count;
    bool has_factors;
    LennardJonesResults<Real> results;
    bool accumulate;
    PackedError* error;
};

template <class Real, Variant kVariant>
struct LennardJonesInteraction : LennardJonesParameters<Real> {
    struct Site {
        unsigned type;
        const LennardJonesCoefficients<Real>* table_row;  ///< Of a target.
        MixingFactors<Real> factors;
    };

    template <class LoadFactors>
    __device__ __forceinline__ Site load_site(Real value, const LoadFactors& load_factors) const {
        Site site{};
        memcpy(&site.type, &value, sizeof site.type);
        if (kVariant == Variant::General && this->has_factors) site.factors = load_factors();
        return site;
    }

    template <class LoadFactors>
    __device__ __forceinline__ Site load_target_site(Real value, const LoadFactors& load_factors) const {
        Site site = load_site(value, load_factors);
        if (has_table()) site.table_row = pin_global(this->table + site.type * this->type_count);
        return site;
    }

    static __device__ Real get_coincidence_distance() { return static_cast<Real>(kLennardJonesCoincidence); }
    static __device__ int get_target_end(const ListView<Real>& /*list*/) { return INT_MAX; }

    template <PairOutputs kOutputs>
    __device__ __forceinline__ void compute(const PerTarget<Site>& targets, const Site& source,
                                            const PerTarget<Real>& r2, PerTarget<BareTerm<Real>>& terms) const {
#pragma unroll
        for (int k = 0; k < kClusterSize; ++k) terms[k] = compute_term(targets[k], source, r2[k]);
    }

    __device__ BareTerm<double> compute_precisely(const IndexedSite<Site>& target, const IndexedSite<Site>& source,
                                                  double r2) const {
        if (r2 >= square(kLennardJonesCoincidence)) return compute_term(target.site, source.site, r2);
        const auto [c6, c12] = get_coefficients(target.site, source.site);
        if (c6 != 0 || c12 != 0) report_error(this->error, pack_overlap_error(target.index, source.index));
        // Only the mesh's part remains, which is finite.
        return compute_lennard_jones<double>(get_form(), this->shape, {}, get_mesh_c6(target.site, source.site), r2,
                                             1.0);
    }

    __device__ __forceinline__ void write(int atom, Real /*value*/, const PairSum<double>& sum,
                                          EnergySum& total) const {
        this->results.write(atom, sum, this->accumulate, total);
    }

private:
    [[nodiscard]] __device__ __forceinline__ bool has_table() const {
        return kVariant != Variant::General || this->source == CoefficientSource::Table;
    }

    [[nodiscard]] __device__ __forceinline__ LennardJonesForm get_form() const {
        return kVariant == Variant::PlainTable         ? LennardJonesForm::Plain
               : kVariant == Variant::ForceSwitchTable ? LennardJonesForm::ForceSwitch
                                                       : this->shape.form;
    }

    [[nodiscard]] __device__ __forceinline__ LennardJonesCoefficients<Real> get_coefficients(const Site& i,
                                                                                             const Site& j) const {
        if (!has_table()) return mix_coefficients(this->source, i.factors, j.factors);
        return load_read_only(i.table_row + j.type);
    }

    [[nodiscard]] __device__ __forceinline__ Real get_mesh_c6(const Site& i, const Site& j) const {
        return get_mesh_charge(this->source, i.factors) * get_mesh_charge(this->source, j.factors);
    }

    template <class T>
    __device__ __forceinline__ BareTerm<T> compute_term(const Site& i, const Site& j, T r2) const {
        const auto [c6, c12] = get_coefficients(i, j);
        return compute_lennard_jones<T>(get_form(), this->shape, {c6, c12}, get_mesh_c6(i, j), r2, compute_rsqrt(r2));
    }
};

template <class Real>
__global__ void __launch_bounds__(kListedPairThreads)
    sum_listed_pairs(const __grid_constant__ LennardJonesArgs args, const ListedPairView list,
                     const LennardJonesResults<Real> results, const GridSum<EnergySum> sum, PackedError* error) {
    await_previous_kernel();
    EnergySum total;
    for (int atom = thread_index(); atom < static_cast<int>(args.positions.count); atom += thread_count())
        report_error(error, compute_listed_pairs(args.positions, args.reduced_lattice.get_reference(), list, results,
                                                 atom, total));
    if (sum.total != nullptr) reduce_grid(sum, total);
}

template <class Real>
__global__ void add_outputs(const __grid_constant__ LennardJonesOutputArgs args, int count,
                            const RealSpaceOutput<Real>* buffer, const TailCorrection* tails,
                            const KernelStatusRef status_ref) {
    await_previous_kernel();
    if (thread_index() < count)
        add_lennard_jones_outputs(args, buffer, tails, get_validity_factor(status_ref), thread_index());
}

template <class Real>
class CudaLennardJonesBackend final : public LennardJonesBackend {
public:
    CudaLennardJonesBackend(const std::shared_ptr<StreamExecutor>& executor, const LennardJonesSetup& setup)
        : executor_(executor),
          context_(executor->context()),
          model_(setup.model),
          shape_(model_->make_shape<Real>(setup.mesh_split)),
          exclusions_(context_, setup.exclusions),
          listed_partners_(context_, model_->listed_pairs.partners),
          list_(context_) {
        listed_coefficients_.assign(context_, model_->listed_pairs.coefficients);
        if (std::cmp_less(model_->members.size(), model_->atom_count)) members_.assign(context_, model_->members);
        types_.assign(context_, model_->types);
        upload_pairs(table_, model_->table);
        if (model_->source != CoefficientSource::Table || setup.mesh_split != nullptr)
            upload_pairs(factors_, model_->factors);
        tails_.assign(context_, model_->atom_tails);
        mesh_charges_.assign(context_, list_mesh_charges(*model_));
        // Without listed pairs, only the members' elements are ever written.
        buffer_.reserve_zeroed(context_, model_->atom_count);
    }

    void compute_terms(const LennardJonesArgs& args) override {
        const LennardJonesResults<Real> results{model_->energy_unit, model_->cutoff,
                                                args.has_atom_outputs ? buffer_.data() : nullptr, args.atom_virials};
        PackedError* error = executor_->get_status_ref().error();
        const bool visits_all_atoms = listed_coefficients_.data() != nullptr || args.atom_virials != nullptr;
        if (args.sums != nullptr)
            check(cudaMemsetAsync(args.sums, 0, sizeof *args.sums, context_.stream), "clearing the Lennard-Jones sums");
        if (visits_all_atoms) {
            const LaunchConfig config = get_grid_stride_config(context_, model_->atom_count, kListedPairThreads);
            launch(context_, sum_listed_pairs<Real>, config, args,
                   ListedPairView{listed_partners_.get_view(), listed_coefficients_.data()}, results,
                   sum_buffers_.prepare(context_, args.sums != nullptr ? &args.sums->listed : nullptr, config.blocks),
                   error);
        }
        const int count = static_cast<int>(model_->members.size());
        if (count == 0) return;
        ListView<Real> list = list_.update({count, model_->cutoff, args.atom_spacing, count},
                                           {.positions = args.positions,
                                            .lattice = args.reduced_lattice,
                                            .skin = args.skin,
                                            .members = members_.data(),
                                            .types = types_.data(),
                                            .factors = factors_.data()},
                                           error);
        list.exclusions = exclusions_.get_view();
        const LennardJonesParameters<Real> parameters{model_->cutoff,
                                                      shape_,
                                                      model_->source,
                                                      table_.data(),
                                                      model_->type_count,
                                                      factors_.data() != nullptr,
                                                      results,
                                                      visits_all_atoms,
                                                      error};
        const auto launch_variant = [&](const auto& interaction) {
            launch_pair_kernel(context_, list, interaction, args.pair_outputs, sum_buffers_,
                               args.sums != nullptr ? &args.sums->pairs : nullptr);
        };
        if constexpr (sizeof(Real) == sizeof(float)) {
            if (!parameters.has_factors && shape_.form == LennardJonesForm::Plain)
                return launch_variant(LennardJonesInteraction<Real, Variant::PlainTable>{parameters});
            if (!parameters.has_factors && shape_.form == LennardJonesForm::ForceSwitch)
                return launch_variant(LennardJonesInteraction<Real, Variant::ForceSwitchTable>{parameters});
        }
        launch_variant(LennardJonesInteraction<Real, Variant::General>{parameters});
    }

    void add_atom_outputs(const LennardJonesOutputArgs& args) override {
        launch(context_, add_outputs<Real>, {ceil_div(model_->atom_count, kListedPairThreads), kListedPairThreads},
               args, model_->atom_count, buffer_.data(), tails_.data(), executor_->get_status_ref());
    }

    [[nodiscard]] const void* get_force_buffer() const override { return buffer_.data(); }

    [[nodiscard]] ConstView get_mesh_charges() const override {
        return make_contiguous_view(mesh_charges_.data(), model_->atom_count, 1, Precision::Double,
                                    Device::cuda(context_.device));
    }

    NeighbourListControl& get_neighbour_list() override { return list_; }

private:
    /// Uploads structures of two doubles in the plan's precision.
    template <template <class> class Pair>
    void upload_pairs(Buffer<Pair<Real>>& buffer, const std::vector<Pair<double>>& values) {
        std::vector<Pair<Real>> converted;
        converted.reserve(values.size());
        for (const auto& [first, second] : values)
            converted.push_back({static_cast<Real>(first), static_cast<Real>(second)});
        buffer.assign(context_, converted);
    }

    std::shared_ptr<StreamExecutor> executor_;
    const Context& context_;
    std::shared_ptr<const LennardJonesModel> model_;
    LennardJonesShape<Real> shape_;
    DeviceExclusionList exclusions_;
    DeviceExclusionList listed_partners_;
    NeighbourList<Real> list_;
    Buffer<LennardJonesCoefficients<double>> listed_coefficients_;
    Buffer<int> members_;
    Buffer<int> types_;
    Buffer<LennardJonesCoefficients<Real>> table_;
    Buffer<MixingFactors<Real>> factors_;
    Buffer<TailCorrection> tails_;
    Buffer<double> mesh_charges_;
    Buffer<RealSpaceOutput<Real>> buffer_;
    GridSumBuffers<EnergySum> sum_buffers_;
};

}  // namespace

std::unique_ptr<LennardJonesBackend> make_lennard_jones_backend(const std::shared_ptr<StreamExecutor>& executor,
                                                                const LennardJonesSetup& setup, Precision precision) {
    return make_in_precision<LennardJonesBackend, CudaLennardJonesBackend>(precision, executor, setup);
}

}  // namespace ewaldine::cuda
