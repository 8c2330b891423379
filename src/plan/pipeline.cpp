#include "plan/pipeline.hpp"

namespace ewaldine {
namespace {

constexpr int kGridPointsPerPass = 1 << 20;

void run_mesh_stages(Backend& backend, const ComputeArgs& args, const PassState& pass, bool is_repeated) {
    backend.queue->begin_stage(Stage::Spread);
    if (is_repeated) {
        backend.mesh->restore_charge_grid(make_spread_args(args, pass));
    } else {
        backend.mesh->spread(make_spread_args(args, pass));
    }
    backend.queue->begin_stage(Stage::Convolve);
    backend.convolve(make_convolve_args(args, pass));
    if (!args.outputs.any()) return;
    backend.queue->begin_stage(Stage::Gather);
    backend.mesh->gather(make_gather_args(args, pass));
}

void run_stages(Backend& backend, const ComputeArgs& args, const PassState& pass) {
    const bool has_mesh = has(args.terms, Terms::Mesh);
    const bool has_uniform = has(args.terms, Terms::Self | Terms::Background);
    const bool has_uniform_potentials = has_uniform && args.outputs.potentials.data != nullptr;
    const bool needs_net_charge =
        args.has_sums() || args.probes.potentials.data != nullptr || args.atom_virials.data != nullptr;

    // A single call has no skin, and would spend longer on creating a stream than the overlap saves.
    const bool overlaps_mesh = has_mesh && has(args.terms, Terms::Pairs) && args.skin > 0;
    const auto select_stream = [&](StreamSelector selector) {
        if (overlaps_mesh) backend.queue->select_stream(AuxiliaryStreamId::Pairs, selector);
    };

    select_stream(StreamSelector::Auxiliary);
    // Spreading validates the atoms too, so an engine's force-only step needs no other pass over them.
    if (!has_mesh || has(args.terms, Terms::Pairs | Terms::Exclusions) || has_uniform_potentials ||
        (has_uniform && needs_net_charge) || args.potential_grid.values.data != nullptr) {
        backend.queue->begin_stage(Stage::Atoms);
        backend.pairs->compute_atom_terms(make_pair_args(args, pass));
    }
    if (has(args.terms, Terms::Pairs)) {
        backend.queue->begin_stage(Stage::Pairs);
        backend.pairs->compute_pair_term(make_pair_args(args, pass));
    }
    select_stream(StreamSelector::Main);
    if (has_mesh) run_mesh_stages(backend, args, pass, false);
    select_stream(StreamSelector::Joined);
    if (pass.added_forces != nullptr)
        backend.queue->select_stream(AuxiliaryStreamId::LennardJones, StreamSelector::Joined);
    if (has_real_space_outputs(args) || has_uniform_potentials || (!has_mesh && args.outputs.any())) {
        backend.queue->begin_stage(Stage::Outputs);
        backend.pairs->write_atom_outputs(make_atom_output_args(args, pass, has_mesh));
    }
}

/// A probe is a unit charge that acts on nothing, so the force on it is the field.
ComputeArgs make_probe_args(ComputeArgs args, const Probes& probes) {
    args.atoms = {probes.positions, {}};
    args.count = static_cast<int>(probes.positions.count);
    args.outputs = {probes.fields, probes.potentials, args.outputs.accumulate};
    args.terms = args.terms & (Terms::Mesh | Terms::Pairs);
    args.energy = args.virial = false;
    args.uniform.self = 0;
    if (probes.potentials.data == nullptr) args.uniform.background = 0;
    args.probes = {};
    return args;
}

/// `args` is from make_probe_args.
void run_probes(Backend& backend, const ComputeArgs& args, const PassState& atom_pass) {
    const PassState pass{.sums = atom_pass.sums,
                         .device_lattice = atom_pass.device_lattice,
                         .device_reduced_lattice = atom_pass.device_reduced_lattice};
    const bool has_mesh = has(args.terms, Terms::Mesh);
    if (has(args.terms, Terms::Pairs)) {
        backend.queue->begin_stage(Stage::Pairs);
        backend.pairs->compute_pair_term_at_probes(make_pair_args(args, pass));
    }
    if (has_mesh) {
        backend.queue->begin_stage(Stage::Gather);
        backend.mesh->gather_at_probes(args.atoms.positions, make_gather_args(args, pass));
    }
    if (args.terms != Terms::Mesh || args.uniform.background != 0) {
        backend.queue->begin_stage(Stage::Outputs);
        backend.pairs->write_atom_outputs(make_atom_output_args(args, pass, has_mesh));
    }
}

void run_potential_grid(Backend& backend, const ComputeArgs& args, const PassState& pass) {
    DeviceQueue& queue = *backend.queue;
    const View values = args.potential_grid.values;
    ComputeArgs mesh_args = args;
    mesh_args.terms = Terms::Mesh;
    mesh_args.uniform.background = args.uniform.smooth;
    for (int first = 0, total = static_cast<int>(values.count); first < total; first += kGridPointsPerPass) {
        const int count = std::min(kGridPointsPerPass, total - first);
        const View points = queue.reserve_scratch_view(Scratch::GridPoints, count, 3, Precision::Double);
        queue.launch_elementwise(MakeGridPoints{{count}, args.potential_grid, first, points});
        View part = values;
        part.data = queue.offset_address(values.data, first * values.stride * get_element_bytes(values.precision));
        part.count = count;
        run_probes(backend, make_probe_args(mesh_args, {.positions = points, .potentials = part}), pass);
    }
}

/// Each component of the mesh's virial is a separate convolution.
void run_atom_virials(Backend& backend, const ComputeArgs& args, const PassState& pass) {
    DeviceQueue& queue = *backend.queue;
    Symmetric<double>* mesh_virials = nullptr;
    if (has(args.terms, Terms::Mesh)) {
        mesh_virials = queue.reserve_scratch<Symmetric<double>>(Scratch::MeshVirials, args.count);
        for (int c = 0; c < 6; ++c) {
            ComputeArgs component_args = args;
            component_args.energy = component_args.virial = false;
            component_args.kernel.virial_component = c;
            double* component = queue.get_element_address(reinterpret_cast<double*>(mesh_virials), c);
            component_args.outputs = {{}, scalars(component, args.count, 6), false};
            run_mesh_stages(backend, component_args, pass, true);
        }
    }
    queue.begin_stage(Stage::Outputs);
    queue.launch_elementwise(WriteAtomVirials{.range = {args.count},
                                              .charges = args.atoms.charges,
                                              .lattice = get_grid_lattice(args, pass),
                                              .kernel = args.kernel,
                                              .background = args.uniform.background,
                                              .sums = pass.sums,
                                              .mesh_virials = mesh_virials,
                                              .direct_virials = pass.direct_virials,
                                              .target = args.atom_virials,
                                              .accumulate = args.outputs.accumulate});
}

}  // namespace

void check_geometry(DeviceQueue& queue, const ComputeArgs& args, const PassState& pass) {
    const bool is_slab = args.slab.thickness > 0;
    if (!is_slab && !args.has_probe_outputs()) return;
    queue.begin_stage(Stage::Atoms);
    auto* extents = queue.reserve_scratch<ReductionResult>(Scratch::Extents, 3);
    int extent_count = 0;
    const auto check_points = [&](const ConstView& points, ErrorKind error) {
        ReductionResult* extent = is_slab ? queue.get_element_address(extents, extent_count++) : nullptr;
        queue.launch_elementwise(CheckPoints{{static_cast<int>(points.count), extent},
                                             points,
                                             error,
                                             args.atoms.positions,
                                             get_grid_lattice(args, pass),
                                             args.slab.axis});
    };
    if (is_slab) check_points(args.atoms.positions, ErrorKind::Position);
    if (args.has_probe_outputs()) check_points(args.probes.positions, ErrorKind::Probe);
    if (!is_slab) return;
    if (args.potential_grid.values.data != nullptr) {
        PotentialGrid corners = args.potential_grid;
        for (int a = 0; a < 3; ++a) corners.vectors[a] = scaled(corners.vectors[a], 2 - 2.0 / corners.shape[a]);
        corners.shape = {2, 2, 2};
        const View points = queue.reserve_scratch_view(Scratch::GridPoints, 8, 3, Precision::Double);
        queue.launch_elementwise(MakeGridPoints{{8}, corners, 0, points});
        check_points(points, ErrorKind::Probe);
    }
    queue.launch_elementwise(CheckThickness{{1}, extents, extent_count, args.slab});
}

ConstView run_pass(Backend& backend, const ComputeArgs& args, const PassState& pass, bool keep_potentials) {
    DeviceQueue& queue = *backend.queue;
    const Range atoms{args.count};
    const bool accumulate = args.outputs.accumulate;
    const bool buffers_potentials = keep_potentials || args.atom_energies.data != nullptr;
    ComputeArgs stage_args = args;
    if (buffers_potentials) {
        stage_args.outputs.potentials =
            queue.reserve_scratch_view(Scratch::Potentials, args.count, 1, backend.precision);
        if (accumulate) queue.launch_elementwise(WriteArray{atoms, {}, stage_args.outputs.potentials, 1, false});
    }
    PassState stage_pass = pass;
    if (has(args.terms, Terms::Pairs | Terms::Exclusions))
        stage_pass.device_reduced_lattice =
            read_reduced_lattice(queue, args.device_cell, args.reduced_lattice, Scratch::ReducedLattice);
    if (args.atom_virials.data != nullptr && has(args.terms, Terms::Pairs | Terms::Exclusions))
        stage_pass.direct_virials = queue.reserve_scratch<Symmetric<double>>(Scratch::DirectVirials, args.count);

    run_stages(backend, stage_args, stage_pass);

    const ConstView potentials = stage_args.outputs.potentials;
    if (buffers_potentials && args.outputs.potentials.data != nullptr)
        queue.launch_elementwise(WriteArray{atoms, potentials, args.outputs.potentials, 1, accumulate});
    if (args.atom_energies.data != nullptr)
        queue.launch_elementwise(
            WriteArray{atoms, potentials, args.atom_energies, 1, accumulate, nullptr, args.atoms.charges});
    if (args.has_probe_outputs()) run_probes(backend, make_probe_args(args, args.probes), stage_pass);
    if (args.potential_grid.values.data != nullptr) run_potential_grid(backend, args, pass);
    // Last, because it overwrites the grid.
    if (args.atom_virials.data != nullptr) run_atom_virials(backend, args, stage_pass);
    return potentials;
}

const Lattice* read_reduced_lattice(DeviceQueue& queue, const DeviceCell& cell, const Lattice& fallback,
                                    Scratch array) {
    if (cell.vectors.data == nullptr) return nullptr;
    auto* lattice = queue.reserve_scratch<Lattice>(array, 1);
    queue.launch_elementwise(ReadCell{{1}, cell, fallback, true, lattice});
    return lattice;
}

void write_zeros(DeviceQueue& queue, const ComputeArgs& args) {
    for_each_output(args, [&](const OutputInfo& info, const View& view) {
        if (view.data != nullptr && !info.accumulate)
            queue.launch_elementwise(WriteArray{{static_cast<int>(view.count)}, {}, view, info.components, false});
    });
}

}  // namespace ewaldine
