#include <future>

#include "distributed/outcome.hpp"
#include "distributed/protocol.hpp"
#include "plan/config.hpp"
#include "plan/devices.hpp"

namespace ewaldine {

using namespace distributed;

struct MeshClient::State {
    State(const Ranks& ranks, const Cell& first_cell, const Parameters& first_parameters, const PlanOptions& options,
          const RankOptions& rank_options)
        : rank_context(ranks, Role::Client, options, rank_options,
                       [&] { static_cast<void>(PlanConfig(first_cell, first_parameters, options, nullptr)); }),
          cell(first_cell),
          parameters(first_parameters) {
        const Group clients = rank_context.get_group(Role::Client);
        const Group servers = rank_context.get_group(Role::Server);
        server = servers.members[get_server_index(clients.index, clients.size(), servers.size())];
        for (const int buffer : {0, 1}) rank_context.transport->buffer(buffer, Header().get_input_bytes());
    }

    State(const State&) = delete;
    State& operator=(const State&) = delete;

    ~State() {
        Failure::capture(-1, [&] {
            if (is_step_pending) finish_messages();
            header = {};
            header.is_closing = true;
            rank_context.communicator.send(server, Tag::Header, &header, sizeof header);
        });
    }

    /// Checks the call, fills in the header, and copies the atoms to the transport's buffer.
    void pack(const Atoms& atoms, const Request& request) {
        validate(atoms);
        if (!config || config->cell != cell)
            config = PlanConfig(cell, config ? config->parameters : parameters, rank_context.options, nullptr);
        args = config->make_compute_args(atoms, atoms.positions.count, to_distributed_request(request));
        const auto is_double = [](const ConstView& view) {
            return view.data != nullptr && view.precision == Precision::Double;
        };
        const auto& [forces, potentials, accumulate] = args.outputs;
        require(!rank_context.backend->queue->is_capturing_graph() || !any_output(args, is_on_host),
                "a graph's outputs must be in device memory");
        header = {false,
                  {},
                  cell.vectors(),
                  cell.periodic(),
                  parameters,
                  rank_context.options.coulomb_constant,
                  atoms.positions.count,
                  atoms.states.size(),
                  any_input(args, is_double) ? Precision::Double : Precision::Single,
                  is_double(forces) || is_double(potentials) ? Precision::Double : Precision::Single,
                  args.terms,
                  args.energy || args.states.energies.data != nullptr,
                  args.virial,
                  forces.data != nullptr,
                  potentials.data != nullptr};
        weights.assign(args.states.weights.begin(), args.states.weights.end());
        state_energies.resize(header.states);
        std::byte* input = rank_context.transport->buffer(0, header.get_input_bytes());
        rank_context.transport->buffer(1, header.get_output_bytes());

        const ComputeArgs inputs{.atoms = atoms,
                                 .count = args.count,
                                 .terms = Terms::None,
                                 .signals = {.positions_ready = args.signals.positions_ready}};
        DeviceQueue& queue = *rank_context.backend->queue;
        rank_context.backend->run(inputs, [&](const ComputeArgs& device_args, const PassState& /*pass*/) {
            if (args.count == 0) return;
            queue.launch_elementwise(
                WriteArray{{args.count}, device_args.atoms.positions, header.get_positions_view(input, {}), 3, false});
            for (std::size_t k = 0; k < header.get_charge_set_count(); ++k)
                queue.launch_elementwise(WriteArray{{args.count},
                                                    get_charge_sets(device_args.atoms)[k],
                                                    header.get_charges_view(queue, input, k, {}),
                                                    1,
                                                    false});
        });
    }

    void start(const std::function<void()>& fill) {
        require(!is_step_pending, "a step is under way: receive it first");
        require(!rank_context.backend->queue->is_capturing_graph() || rank_context.transport->can_be_captured(),
                "only ranks that are threads of one process, all on GPUs and with the direct transport, can capture a "
                "step");
        rank_context.communicator.traffic = {};
        if (const Failure failure = Failure::capture(rank_context.communicator.rank(), fill); failure.has_failed)
            (header = {}).failure = failure;
        atoms_message = {server, Tag::Atoms, 0, 0, header.get_input_bytes()};
        forces_message = {server, Tag::Forces, 1, 0, header.get_output_bytes()};
        const bool waits = rank_context.transport->prepare({&atoms_message, 1}, {&forces_message, 1});
        is_step_pending = true;
        const auto post_all = [this] {
            rank_context.transport->start({&atoms_message, 1}, {&forces_message, 1});
            rank_context.communicator.start_receive(server, Tag::Reply, &reply, sizeof reply);
            rank_context.communicator.start_receive(server, Tag::Energies, state_energies.data(),
                                                    header.states * sizeof(double));
            rank_context.communicator.start_send(server, Tag::Header, &header, sizeof header);
            rank_context.communicator.start_send(server, Tag::Details, weights.data(), header.states * sizeof(double));
        };
        // A message cannot be posted before the device has written its data, so another thread waits for that.
        if (waits && rank_context.communicator.messenger().takes_any_thread != 0) {
            posted = std::async(std::launch::async, post_all);
        } else {
            post_all();
        }
    }

    void finish_messages() {
        is_step_pending = false;
        if (posted.valid()) posted.get();
        for (const Tag tag : {Tag::Header, Tag::Details}) rank_context.communicator.finish_send(server, tag);
        rank_context.transport->finish_sends({&atoms_message, 1}, false);
        rank_context.transport->finish_receives({&forces_message, 1});
        for (const Tag tag : {Tag::Energies, Tag::Reply}) rank_context.communicator.finish_receive(server, tag);
    }

    void unpack() {
        const ComputeArgs outputs{.count = args.count, .outputs = args.outputs, .terms = Terms::None};
        DeviceQueue& queue = *rank_context.backend->queue;
        std::byte* output = rank_context.transport->buffer(1, header.get_output_bytes());
        rank_context.backend->run(outputs, [&](const ComputeArgs& device_args, const PassState& /*pass*/) {
            const auto& [forces, potentials, accumulate] = device_args.outputs;
            if (header.forces)
                queue.launch_elementwise(
                    WriteArray{{args.count}, header.get_forces_view(output, {}), forces, 3, accumulate});
            if (header.potentials)
                queue.launch_elementwise(
                    WriteArray{{args.count}, header.get_potentials_view(queue, output, {}), potentials, 1, accumulate});
        });
    }

    RankContext rank_context;
    int server = 0;
    Cell cell;
    Parameters parameters;
    std::optional<PlanConfig> config;  ///< For checking calls.
    bool is_step_pending = false;
    ComputeArgs args;
    Header header;
    Reply reply;
    std::vector<double> weights;
    std::vector<double> state_energies;
    Message atoms_message{};
    Message forces_message{};
    std::future<void> posted;
};

MeshClient::MeshClient(const Ranks& ranks, const Cell& cell, const Parameters& parameters, const PlanOptions& options,
                       const RankOptions& rank_options)
    : state_(std::make_unique<State>(ranks, cell, parameters, options, rank_options)) {}

MeshClient::MeshClient(MeshClient&& other) noexcept = default;
MeshClient& MeshClient::operator=(MeshClient&& other) noexcept = default;
MeshClient::~MeshClient() = default;

void MeshClient::send(const Atoms& atoms, const Request& request) {
    state_->start([&] { state_->pack(atoms, request); });
}

void MeshClient::send_error(const Error& error) {
    state_->start([&] { throw error; });
}

Result MeshClient::receive() {
    State& state = *state_;
    require(state.is_step_pending, "there is nothing to receive: send a step first");
    state.finish_messages();
    // A stale graph leaves an error on the client's device, which takes precedence.
    if (state.reply.failure.has_failed && !state.rank_context.backend->queue->is_capturing_graph())
        state.rank_context.backend->queue->wait();
    state.reply.failure.rethrow();
    state.unpack();
    return finalize_step(*state.rank_context.backend, state.args, state.state_energies, state.reply.result);
}

void MeshClient::set_cell(const Cell& cell) {
    if (cell != state_->cell) state_->rank_context.backend->queue->invalidate_graphs(PlanChange::Cell);
    state_->cell = cell;
}

void MeshClient::set_parameters(const Parameters& parameters) {
    if (parameters == state_->parameters) return;
    state_->rank_context.backend->queue->invalidate_graphs(PlanChange::Other);
    state_->parameters = parameters;
    state_->config.reset();
}

Traffic MeshClient::traffic() const {
    if (state_->posted.valid()) state_->posted.wait();
    return state_->rank_context.communicator.traffic;
}

}  // namespace ewaldine
