// The Lennard-Jones term on one device.
#pragma once

#include "backend/lennard_jones_model.hpp"
#include "backend/stage_args.hpp"

namespace ewaldine {

struct LennardJonesArgs {
    ConstView positions;  ///< Of all the model's atoms.
    LatticeSource reduced_lattice{};
    double skin = 0;          ///< As in PairArgs.
    double atom_spacing = 0;  ///< An estimate for the members where they are dense, which affects only speed.
    PairOutputs pair_outputs = PairOutputs::Field;
    bool has_atom_outputs = false;              ///< Whether each atom's force and energy are buffered.
    Symmetric<double>* atom_virials = nullptr;  ///< Overwritten with each atom's virial. It may be null.
    LennardJonesSums* sums = nullptr;           ///< Null if neither energy nor virial is requested.
};

/// All three outputs are added to. One without data is skipped.
struct LennardJonesOutputArgs {
    View forces;
    View atom_energies;
    View atom_virials;
    const Symmetric<double>* buffered_virials = nullptr;  ///< As LennardJonesArgs::atom_virials.
    double weight = 1;                                    ///< Multiplies every output.
    LatticeSource lattice{};                              ///< Its volume enters the tail correction.
};

/// Owns one model's parameters on the device, its neighbour list, and a buffer of each atom's force and energy.
/// Call the stages only within DeviceQueue::run of the queue that created it, or of a sibling. They may be
/// asynchronous, and report invalid atoms either by throwing or through DeviceQueue::wait.
class LennardJonesBackend {
public:
    virtual ~LennardJonesBackend() = default;

    /// Overwrites the buffer and the sums with the pairs within the cutoff and the listed pairs.
    virtual void compute_terms(const LennardJonesArgs& args) = 0;
    /// Adds the buffer, and each atom's share of the tail correction, to the caller's arrays.
    virtual void add_atom_outputs(const LennardJonesOutputArgs& args) = 0;

    /// The buffer, as one RealSpaceOutput for each atom, or null if it has another layout. A PairBackend of the same
    /// device and precision can add its forces in place of `add_atom_outputs`, which saves a pass.
    [[nodiscard]] virtual const void* get_force_buffer() const { return nullptr; }

    // These may also be called outside `run`.

    /// Each atom's charge on the dispersion mesh, in the caller's units and the device's memory. It has no data
    /// without LongRange::Mesh.
    [[nodiscard]] virtual ConstView get_mesh_charges() const = 0;
    [[nodiscard]] virtual NeighbourListControl& get_neighbour_list() = 0;
};

/// What a LennardJonesBackend is created from. It copies what it needs, and may keep `model`.
struct LennardJonesSetup {
    std::shared_ptr<const LennardJonesModel> model;
    ExclusionList exclusions;          ///< From LennardJonesModel::select_exclusions.
    const RealSpaceSplit* mesh_split;  ///< As for LennardJonesModel::make_shape.
};

/// The values of LennardJonesBackend::get_mesh_charges.
inline std::vector<double> list_mesh_charges(const LennardJonesModel& model) {
    std::vector<double> charges;
    if (model.long_range != LongRange::Mesh) return charges;
    charges.reserve(model.atom_count);
    for (const MixingFactors<double>& atom : model.factors)
        charges.push_back(get_mesh_charge(model.source, atom) * std::sqrt(model.energy_unit) * cube(model.cutoff));
    return charges;
}

}  // namespace ewaldine
