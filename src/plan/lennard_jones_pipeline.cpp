#include "plan/lennard_jones_pipeline.hpp"

#include <numeric>

#include "parameters/slab.hpp"
#include "plan/devices.hpp"
#include "plan/pipeline.hpp"
#include "plan/stage_args.hpp"

namespace ewaldine {
namespace {

constexpr Terms kMeshTerms = Terms::Mesh | Terms::Self | Terms::Exclusions | Terms::Background;

bool needs_sums(const ComputeArgs& args) { return args.has_sums() || args.states.energies.data != nullptr; }

bool has_atom_outputs(const ComputeArgs& args) {
    return args.outputs.forces.data != nullptr || args.atom_energies.data != nullptr ||
           args.atom_virials.data != nullptr;
}

double get_promised_tolerance(const Parameters& parameters) {
    return parameters.promise ? parameters.promise->tolerance : kDefaultTolerance;
}

/// Whether choose_mesh_parameters would take the tolerance and the thickness of `mesh` from `coulomb`.
bool was_chosen_for(const Parameters& mesh, const Parameters& coulomb) {
    return get_promised_tolerance(mesh) == get_promised_tolerance(coulomb) &&
           mesh.slab.value_or(Slab{}).thickness == coulomb.slab.value_or(Slab{}).thickness;
}

Parameters choose_mesh_parameters(const LennardJonesModel& model, const PlanConfig& config,
                                  std::span<const Exclusion> exclusions, const Atoms& atoms) {
    const HostAtoms host(atoms, config.options.stream);
    const std::vector<double> charges = list_mesh_charges(model);
    const std::optional<Slab>& slab = config.parameters.slab;
    return choose_parameters({host.atoms().positions, scalars(charges.data(), charges.size())}, config.cell,
                             {.tolerance = get_promised_tolerance(config.parameters),
                              .cutoff = model.cutoff,
                              .device = config.options.device,
                              .precision = config.options.precision,
                              .interaction = Interaction::Dispersion,
                              .exclusions = exclusions,
                              .thickness = slab ? std::optional(slab->thickness) : std::nullopt,
                              .threads = config.options.threads});
}

}  // namespace

LennardJonesPipeline::LennardJonesPipeline(const LennardJones& parameters, const PlanConfig& config)
    : model_(std::make_shared<LennardJonesModel>(parameters)) {
    require(config.parameters.split.interaction == Interaction::Coulomb,
            "lennard_jones needs parameters with interaction = Coulomb; for LJ-PME, set its long_range to mesh");
    require(model_->long_range != LongRange::Tail || !config.cell.open_axis(),
            "lennard_jones.long_range = tail needs a cell that is periodic along all three axes; in a slab, use mesh");
    if (model_->mesh_parameters) static_cast<void>(make_periodic_cell(config.cell, model_->mesh_parameters->slab));
}

void LennardJonesPipeline::prepare(const PlanConfig& config, Backend& backend, std::span<const Exclusion> exclusions,
                                   const Atoms& atoms) {
    require(std::cmp_equal(atoms.positions.count, model_->atom_count), "there are ", atoms.positions.count,
            " atoms, but lennard_jones has parameters for ", model_->atom_count);
    if (model_->atom_count == 0) return;
    if (model_->long_range == LongRange::Mesh) prepare_mesh(config, backend, exclusions, atoms);
    if (backend_) return;
    const ExclusionList list(model_->select_exclusions(exclusions));
    if (mesh_) mesh_->backend.pairs->set_exclusions(list);
    backend_ = backend.queue->create_lennard_jones_backend({model_, list, mesh_ ? &mesh_->config.real_space : nullptr},
                                                           backend.precision);
    require(backend_ != nullptr, "this device supplies only the mesh, self and background terms, not lennard_jones");
}

void LennardJonesPipeline::prepare_mesh(const PlanConfig& config, Backend& backend,
                                        std::span<const Exclusion> exclusions, const Atoms& atoms) {
    const bool is_explicit = model_->mesh_parameters.has_value();
    const bool keeps_parameters = mesh_ && (is_explicit || was_chosen_for(mesh_->config.parameters, config.parameters));
    if (keeps_parameters && mesh_->config.cell == config.cell) return;
    const PlanConfig next = [&] {
        try {
            if (keeps_parameters)
                return PlanConfig(config.cell, mesh_->config.parameters, config.options, &mesh_->config, false);
        } catch (const Error& error) {
            // No grid may suit the old split in this cell. The caller does not see a chosen split, so it can change.
            if (is_explicit || error.code() != ErrorCode::LimitExceeded) throw;
        }
        require(is_explicit || !backend.queue->is_capturing_graph(),
                "the dispersion mesh's parameters are chosen in the first call, which a CUDA graph cannot capture; "
                "make one "
                "call first, or set lennard_jones.mesh_parameters");
        const Parameters parameters =
            is_explicit ? *model_->mesh_parameters
                        : choose_mesh_parameters(*model_, config, model_->select_exclusions(exclusions), atoms);
        return PlanConfig(config.cell, parameters, config.options, nullptr, false);
    }();
    if (mesh_ && next.has_same_mesh(mesh_->config)) {
        mesh_->config = next;
        return;
    }
    Backend sibling = backend.create_sibling(next.precision);
    sibling.set_parameters(next.parameters, next.real_space);
    if (mesh_) backend.queue->invalidate_graphs(PlanChange::Other);
    mesh_.emplace(next, std::move(sibling));
    backend_.reset();
}

const void* LennardJonesPipeline::start(const PlanConfig& config, DeviceQueue& queue, const ComputeArgs& args) {
    queue.select_stream(AuxiliaryStreamId::LennardJones, StreamSelector::Auxiliary);
    queue.begin_stage(Stage::LennardJones);
    // The gap between a slab and its image must exceed this cutoff too.
    DeviceCell cell = args.device_cell;
    std::optional<Slab> slab = config.parameters.slab;
    if (slab) cell.slab.height = slab->height = std::max(slab->height, slab->thickness + 3 * model_->cutoff);
    const Lattice lattice = slab ? reduce_lattice(make_periodic_cell(config.cell, slab)) : args.reduced_lattice;

    const bool has_virial = args.virial || args.atom_virials.data != nullptr;
    const bool has_energy = needs_sums(args) || args.atom_energies.data != nullptr;
    const double dilution = std::cbrt(args.count / std::max(static_cast<double>(model_->members.size()), 1.0));
    started_args_ = {
        .positions = args.atoms.positions,
        .reduced_lattice = {lattice, read_reduced_lattice(queue, cell, lattice, Scratch::LennardJonesLattice)},
        .skin = std::min(args.skin, model_->cutoff / 2),
        .atom_spacing = config.parameters.promise ? args.atom_spacing * dilution : model_->cutoff / 2,
        .pair_outputs = has_virial   ? PairOutputs::Virial
                        : has_energy ? PairOutputs::Potential
                                     : PairOutputs::Field,
        .has_atom_outputs = has_atom_outputs(args),
        .atom_virials = args.atom_virials.data != nullptr
                            ? queue.reserve_scratch<Symmetric<double>>(Scratch::LennardJonesVirials, args.count)
                            : nullptr,
        .sums = needs_sums(args) ? queue.reserve_scratch<LennardJonesSums>(Scratch::LennardJonesSums, 1) : nullptr};
    backend_->compute_terms(started_args_);
    queue.select_stream(AuxiliaryStreamId::LennardJones, StreamSelector::Main);
    const bool has_one_output_pass = args.atoms.states.empty() && has_real_space_outputs(args);
    const bool has_only_forces = args.atom_energies.data == nullptr && args.atom_virials.data == nullptr;
    return has_one_output_pass && has_only_forces && has_atom_outputs(args) ? backend_->get_force_buffer() : nullptr;
}

ComputeArgs LennardJonesPipeline::run_mesh(const ComputeArgs& args, double weight, Sums* sums) {
    DeviceQueue& queue = *mesh_->backend.queue;
    ComputeArgs mesh_args = mesh_->config.make_compute_args({}, args.count,
                                                            {.energy = needs_sums(args),
                                                             .virial = args.virial,
                                                             .terms = kMeshTerms,
                                                             .device_cell = args.device_cell.vectors});
    mesh_args.atoms = {args.atoms.positions, backend_->get_mesh_charges()};
    mesh_args.outputs = {args.outputs.forces, {}, true};
    mesh_args.atom_energies = args.atom_energies;
    mesh_args.atom_virials = args.atom_virials;
    PassState pass{.sums = sums};
    if (args.device_cell.vectors.data != nullptr) {
        auto* lattice = static_cast<Lattice*>(queue.offset_address(sums, offsetof(Sums, device_lattice)));
        queue.launch_elementwise(ReadCell{{1}, mesh_args.device_cell, mesh_args.grid_lattice, false, lattice});
        pass.device_lattice = lattice;
    }
    check_geometry(queue, mesh_args, pass);
    run_pass(mesh_->backend, scale_outputs(mesh_args, weight), pass);
    return mesh_args;
}

void LennardJonesPipeline::finish(DeviceQueue& queue, const ComputeArgs& args, const PassState& pass) {
    const std::span<const double> weights = args.states.weights;
    const double weight = weights.empty() ? 1 : std::accumulate(weights.begin(), weights.end(), 0.0);
    queue.select_stream(AuxiliaryStreamId::LennardJones, StreamSelector::Joined);
    Sums* mesh_sums = mesh_ ? mesh_->backend.queue->reserve_scratch<Sums>(Scratch::PassSums, 1) : nullptr;
    const ComputeArgs mesh_args = mesh_ ? run_mesh(args, weight, mesh_sums) : ComputeArgs{};
    queue.begin_stage(Stage::Outputs);
    if (has_atom_outputs(args) && pass.added_forces == nullptr) {
        backend_->add_atom_outputs({args.outputs.forces, args.atom_energies, args.atom_virials,
                                    started_args_.atom_virials, weight, started_args_.reduced_lattice});
    }
    if (!needs_sums(args)) return;
    queue.launch_elementwise(CombineLennardJones{.range = {1},
                                                 .pair_sums = started_args_.sums,
                                                 .tail = model_->tail,
                                                 .lattice = started_args_.reduced_lattice,
                                                 .mesh_args = mesh_args,
                                                 .mesh_sums = mesh_sums,
                                                 .weight = weight,
                                                 .state_energies = args.states.energies,
                                                 .call_sums = pass.sums});
}

}  // namespace ewaldine
