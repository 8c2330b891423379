#include <utility>

#include "ewaldine/batch.hpp"

#include "backend/batch/workspace.hpp"
#include "parameters/choose.hpp"
#include "plan/array_checks.hpp"
#include "plan/devices.hpp"

namespace ewaldine {
namespace {

void check_array(const char* name, const ConstView& view, std::size_t count, const char* count_noun,
                 const Device& device) {
    if (view.data == nullptr) return;
    require(view.count == count, "the ", name, " have count = ", view.count, ", but there are ", count, count_noun,
            "; the counts must be equal");
    if (view.device != device)
        fail(ErrorCode::InvalidInput, "the ", name, " are on ", to_string(view.device),
             ", but must be on BatchOptions::device = ", to_string(device));
}

void check_sizes(std::size_t atoms, std::size_t systems) {
    check_count(atoms, kMaxAtoms, "atoms");
    check_count(systems, kMaxSystems, "systems");
}

void check_arrays(const batch::BatchArgs& args, std::span<std::byte> workspace, const Device& device) {
    const auto& [positions, charges, cells, indices] = args.batch;
    const BatchOutputs& outputs = args.outputs;
    const auto per_atom = [&](const NamedArray& array) {
        check_array(array.name, array.view, positions.count, " atoms", device);
        return array;
    };
    const auto per_system = [&](const NamedArray& array) {
        check_array(array.name, array.view, cells.count, " cells", device);
        return array;
    };
    AliasChecker checker;
    for (const NamedArray& output :
         {per_atom({"forces", outputs.forces, 3}), per_atom({"potentials", outputs.potentials}),
          per_system({"energies", outputs.energies}), per_system({"virials", outputs.virials, 9}),
          per_system({"cell_gradients", outputs.cell_gradients, 9}),
          NamedArray{"bytes of the workspace",
                     scalars(reinterpret_cast<float*>(workspace.data()), workspace.size() / sizeof(float))}})
        checker.add_output(output);
    // The alias check uses only the element size, so the indices are viewed as floating-point numbers.
    const ConstView index_view{indices.data, positions.count, indices.stride, 1,
                               indices.bytes == 4 ? Precision::Single : Precision::Double};
    for (const NamedArray& input :
         {per_atom({"positions", positions, 3}), per_atom({"charges", charges}), per_system({"cells", cells, 9}),
          per_atom({"changes of positions (direction.positions)", args.direction.positions, 3}),
          per_atom({"changes of charges (direction.charges)", args.direction.charges}),
          per_system({"changes of cells (direction.cells)", args.direction.cells, 9}),
          NamedArray{"system indices (batch.systems)", index_view}})
        checker.check_input(input);
}

/// An upper bound on the atoms of one system. Counting on a GPU would synchronise, so there it is the total.
std::size_t get_max_system_size(const Batch& batch, const Device& device) {
    if (device.kind != DeviceKind::Cpu || batch.systems.data == nullptr) return batch.positions.count;
    std::vector<std::size_t> atom_counts(batch.cells.count);
    for (int atom = 0; std::cmp_less(atom, batch.positions.count); ++atom) {
        if (const auto system = static_cast<std::size_t>(batch::load_index(batch.systems, atom));
            system < atom_counts.size())
            ++atom_counts[system];
    }
    return std::ranges::max(atom_counts);
}

}  // namespace

struct BatchPlan::State {
    explicit State(const BatchOptions& requested) : options(requested) {
        require(std::isfinite(options.coulomb_constant), "coulomb_constant = ", options.coulomb_constant,
                " must be finite");
        if (const std::optional<Parameters>& parameters = options.parameters) {
            parameters->validate();
            require(parameters->split.interaction == Interaction::Coulomb,
                    "parameters.split.interaction is Dispersion, but a batch supports only Coulomb");
            require(!parameters->slab,
                    "parameters.slab is set, but a batch supports only cells that are periodic along all three axes");
            if (parameters->promise) options.tolerance = parameters->promise->tolerance;
            if (!parameters->promise)
                explicit_tables = std::make_shared<batch::BatchTables>(*parameters, options.precision);
        }
        if (!explicit_tables) validate(ChooseOptions{.tolerance = options.tolerance, .precision = options.precision});
        backend = make_batch_backend(options.device);
    }

    [[nodiscard]] std::shared_ptr<const batch::BatchTables> get_tables(const batch::BatchArgs& args,
                                                                       std::size_t largest) const {
        auto tables =
            explicit_tables ? explicit_tables : batch::BatchTables::get(options.tolerance, options.precision, largest);
        if (const double points = batch::get_point_bound(tables->params, args); points > kMaxGridPoints)
            fail(ErrorCode::LimitExceeded, "the grids of ", args.systems, " systems with ", args.atoms,
                 " atoms may need ", points, " points together, which exceeds the limit of 2^30; split the batch");
        return tables;
    }

    void run(const Batch& batch, const BatchDirection* direction, const BatchOutputs& outputs, const BatchCall& call) {
        const std::size_t atoms = batch.positions.count;
        const std::size_t systems = batch.cells.count;
        validate(Atoms{batch.positions, batch.charges});
        check_sizes(atoms, systems);
        require(systems == 0 ? atoms == 0 : batch.cells.data != nullptr,
                "batch.cells is missing (null data or count = 0) for ", atoms,
                " atoms; it must hold one cell per system");
        require(batch.systems.data != nullptr || systems <= 1 || atoms == 0,
                "batch.systems is null, but batch.cells has count = ", systems,
                "; with more than one cell it must specify which system each atom is in");
        require(batch.systems.bytes == 4 || batch.systems.bytes == 8, "batch.systems.bytes = ", batch.systems.bytes,
                " must be 4 or 8");
        require_threads(call.threads);
        const batch::BatchArgs args{batch,
                                    direction != nullptr ? *direction : BatchDirection{},
                                    outputs,
                                    direction != nullptr,
                                    options.precision,
                                    options.coulomb_constant,
                                    static_cast<int>(atoms),
                                    static_cast<int>(systems)};
        check_arrays(args, call.workspace, options.device);
        if (systems == 0) return;

        // workspace_bytes sized the caller's workspace from the total atom count, so use the same tables.
        const auto tables =
            get_tables(args, call.workspace.empty() ? get_max_system_size(batch, options.device) : atoms);
        if (!call.workspace.empty()) {
            const std::size_t required_bytes = backend->workspace_bytes(*tables, args);
            require(call.workspace.size() >= required_bytes, "workspace has ", call.workspace.size(),
                    " bytes, but must have at least workspace_bytes = ", required_bytes);
            const std::size_t misalignment = reinterpret_cast<std::uintptr_t>(call.workspace.data()) % 256;
            require(misalignment == 0, "workspace must be aligned to 256 bytes, but its address modulo 256 is ",
                    misalignment);
        }
        backend->run(tables, args, call);
    }

    BatchOptions options;
    std::shared_ptr<const batch::BatchTables> explicit_tables;
    std::unique_ptr<batch::BatchBackend> backend;
};

BatchPlan::BatchPlan(const BatchOptions& options) : state_(std::make_unique<State>(options)) {}
BatchPlan::BatchPlan(BatchPlan&& other) noexcept = default;
BatchPlan& BatchPlan::operator=(BatchPlan&& other) noexcept = default;
BatchPlan::~BatchPlan() = default;

void BatchPlan::compute(const Batch& batch, const BatchOutputs& outputs, const BatchCall& call) {
    state_->run(batch, nullptr, outputs, call);
}

void BatchPlan::differentiate(const Batch& batch, const BatchDirection& direction, const BatchOutputs& outputs,
                              const BatchCall& call) {
    state_->run(batch, &direction, outputs, call);
}

std::size_t BatchPlan::workspace_bytes(std::size_t atoms, std::size_t systems, bool differentiates) const {
    check_sizes(atoms, systems);
    const batch::BatchArgs args{
        {}, {}, {}, differentiates, state_->options.precision, 0, static_cast<int>(atoms), static_cast<int>(systems)};
    return state_->backend->workspace_bytes(*state_->get_tables(args, atoms), args);
}

}  // namespace ewaldine
