// The validated arguments of one call.
#pragma once

#include "backend/stage_args.hpp"
#include "ewaldine/plan.hpp"

namespace ewaldine {

/// A cell that only the device knows, and how it becomes the grid's basis.
struct DeviceCell {
    ConstView vectors;
    Matrix transform{};
    Matrix reference{};  ///< The grid serves while the cell stays within the strain of this one.
    double strain = 0;
    Slab slab{};

    /// The cell's vectors, padded if it is a slab.
    [[nodiscard]] EWALDINE_HD Matrix load_vectors() const {
        const Matrix rows{load_vector(vectors, 0), load_vector(vectors, 1), load_vector(vectors, 2)};
        return slab.thickness > 0 ? pad_slab_vectors(rows, slab.axis, slab.height) : rows;
    }
};

/// No function modifies the arguments that it is given. A pass over other atoms or outputs derives a new value.
struct ComputeArgs {
    Atoms atoms{};
    int count = 0;
    Outputs outputs{};
    Terms terms = Terms::All;
    bool energy = false;
    bool virial = false;
    double coulomb_constant = 0;
    Lattice grid_lattice{};  ///< The basis that the grid runs along.
    Lattice reduced_lattice{};
    double atom_spacing = 0;  ///< This and the next are estimates for the charged atoms, which affect only speed.
    double estimated_charged_count = 0;
    MeshKernel kernel{};
    UniformTerms uniform{};
    DeviceCell device_cell{};
    Result* device_result = nullptr;
    Signals signals{};
    StateOptions states{};
    Probes probes{};
    PotentialGrid potential_grid{};
    View atom_energies{};
    View atom_virials{};
    Slab slab{};  ///< Its thickness is zero in a periodic cell.
    double skin = 0;
    bool plan_has_lennard_jones = false;

    [[nodiscard]] EWALDINE_HD bool has_lennard_jones() const {
        return plan_has_lennard_jones && count > 0 && has(terms, Terms::LennardJones);
    }
    /// The number of doubles that `device_result` takes.
    [[nodiscard]] EWALDINE_HD std::size_t get_result_size() const {
        return (sizeof(Result) - (plan_has_lennard_jones ? 0 : sizeof(LennardJonesEnergies))) / sizeof(double);
    }
    [[nodiscard]] bool has_probe_outputs() const {
        return probes.potentials.data != nullptr || probes.fields.data != nullptr;
    }
    [[nodiscard]] EWALDINE_HD bool has_sums() const { return energy || virial; }
};

/// Multiplies `coulomb_constant` and the uniform terms by `weight`, which scales every output array but not the sums.
inline ComputeArgs scale_outputs(ComputeArgs args, double weight) {
    for (double* factor : {&args.coulomb_constant, &args.uniform.self, &args.uniform.background, &args.uniform.smooth})
        *factor *= weight;
    return args;
}

/// The device memory that one pass over a set of charges uses besides its arguments.
struct PassState {
    Sums* sums = nullptr;
    const Lattice* device_lattice = nullptr;          ///< The grid's basis, if the call has a device cell.
    const Lattice* device_reduced_lattice = nullptr;  ///< Likewise, for the pair and exclusion terms.
    const void* added_forces = nullptr;  ///< As in AtomOutputArgs. The Lennard-Jones stream is writing them.
    PerturbationMask perturbation_mask{};
    bool same_positions = false;                  ///< As in SpreadArgs.
    Symmetric<double>* direct_virials = nullptr;  ///< As in PairArgs.
};

enum class OutputId {
    Forces,
    Potentials,
    AtomEnergies,
    AtomVirials,
    ProbePotentials,
    ProbeFields,
    GridValues,
    StateEnergies,
    kCount
};

struct OutputInfo {
    OutputId id;
    const char* name;
    int components;
    bool per_atom;
    bool accumulate;
};

/// One value for each output array.
template <class T>
class OutputMap {
public:
    T& operator[](OutputId id) { return values_[static_cast<std::size_t>(id)]; }
    auto begin() { return values_.begin(); }
    auto end() { return values_.end(); }

private:
    std::array<T, static_cast<std::size_t>(OutputId::kCount)> values_{};
};

/// Calls visit(info, view) for each output array of `args`, requested or not. The view is const if `args` is.
template <class Args, class Visit>
void for_each_output(Args& args, const Visit& visit) {
    const bool accumulate = args.outputs.accumulate;
    visit(OutputInfo{OutputId::Forces, "forces", 3, true, accumulate}, args.outputs.forces);
    visit(OutputInfo{OutputId::Potentials, "potentials", 1, true, accumulate}, args.outputs.potentials);
    visit(OutputInfo{OutputId::AtomEnergies, "atom energies", 1, true, accumulate}, args.atom_energies);
    visit(OutputInfo{OutputId::AtomVirials, "atom virials", 9, true, accumulate}, args.atom_virials);
    visit(OutputInfo{OutputId::ProbePotentials, "probe potentials", 1, false, accumulate}, args.probes.potentials);
    visit(OutputInfo{OutputId::ProbeFields, "probe fields", 3, false, accumulate}, args.probes.fields);
    visit(OutputInfo{OutputId::GridValues, "grid's values", 1, false, accumulate}, args.potential_grid.values);
    visit(OutputInfo{OutputId::StateEnergies, "state energies", 1, false, false}, args.states.energies);
}

/// A copy of `args` in which each output array is replace(info, view).
template <class Replace>
ComputeArgs replace_outputs(ComputeArgs args, const Replace& replace) {
    for_each_output(args, [&](const OutputInfo& info, View& view) { view = replace(info, view); });
    return args;
}

template <class Predicate>
bool any_input(const ComputeArgs& args, const Predicate& predicate) {
    return predicate(args.atoms.positions) || predicate(args.probes.positions) ||
           std::ranges::any_of(get_charge_sets(args.atoms), predicate);
}

template <class Predicate>
bool any_output(const ComputeArgs& args, const Predicate& predicate) {
    bool found = false;
    for_each_output(args, [&](const OutputInfo& /*info*/, const View& view) { found = found || predicate(view); });
    return found;
}

}  // namespace ewaldine
