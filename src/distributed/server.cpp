#include <climits>
#include <utility>

#include "distributed/protocol.hpp"
#include "distributed/shared_mesh.hpp"

namespace ewaldine {

using namespace distributed;

struct MeshServer::State {
    struct Client {
        int rank;
        int buffer;  ///< The transport's buffer for its atoms. `buffer + 1` holds its outputs.
        bool is_disconnected = false;
        Header header{};
        std::vector<double> weights{};
        std::vector<ConstView> states{};
        std::byte* output = nullptr;
        Message output_message{};
    };

    State(const Ranks& ranks, const PlanOptions& options, const RankOptions& rank_options)
        : rank_context(ranks, Role::Server, options, rank_options),
          mesh(rank_context, rank_context.get_group(Role::Server),
               ceil_div(rank_context.get_group(Role::Client).size(), rank_context.get_group(Role::Server).size())) {
        const Group all = rank_context.get_group(Role::Client);
        for (int k = 0; k < all.size(); ++k) {
            if (get_server_index(k, all.size(), mesh.group().size()) == mesh.group().index)
                clients.push_back({all.members[k], 2 + 2 * static_cast<int>(clients.size())});
        }
    }

    /// Returns the client's input.
    std::byte* receive_atoms(Client& client) {
        const Header& header = client.header;
        client.weights.resize(header.states);
        rank_context.communicator.receive(client.rank, Tag::Details, client.weights.data(),
                                          header.states * sizeof(double));
        const Message message{client.rank, Tag::Atoms, client.buffer, 0, header.get_input_bytes()};
        client.output_message = {client.rank, Tag::Forces, client.buffer + 1, 0, header.get_output_bytes()};
        client.output = rank_context.transport->buffer(client.output_message.buffer, client.output_message.bytes);
        std::byte* input = rank_context.transport->buffer(message.buffer, message.bytes);
        rank_context.transport->prepare({}, {&message, 1});
        rank_context.transport->start({}, {&message, 1});
        rank_context.transport->finish_receives({&message, 1});
        return input;
    }

    /// Parameters that were adapted to a changing cell persist until the clients send different ones.
    void configure(const Cell& cell, const Header& header) {
        const Parameters& parameters = requested == header.parameters ? mesh.config().parameters : header.parameters;
        mesh.commit_update(mesh.prepare_update(mesh.make_config(cell, parameters, header.coulomb_constant)));
        requested = header.parameters;
    }

    CollectiveCheck spread(int index, std::byte* input) {
        Client& client = clients[index];
        const Header& header = client.header;
        const Device device = rank_context.options.device;
        const DeviceQueue& queue = *rank_context.backend->queue;
        client.states.clear();
        for (std::size_t k = 0; k < header.states; ++k)
            client.states.push_back(header.get_charges_view(queue, input, k, device));
        const Atoms atoms{header.get_positions_view(input, device),
                          header.states == 0 ? header.get_charges_view(queue, input, 0, device) : View{},
                          client.states};
        return mesh.load_atoms(index, atoms,
                               {.forces = header.get_forces_view(client.output, device),
                                .potentials = header.get_potentials_view(queue, client.output, device),
                                .energy = header.energy,
                                .virial = header.virial,
                                .terms = header.terms,
                                .states = {client.weights}});
    }

    /// Receives each client's atoms in order of arrival. Returns the failure of the first client that has one.
    Failure receive_requests(std::optional<CollectiveCheck>& step_check) {
        int pending_count = 0;
        for (Client& client : clients) {
            if (client.is_disconnected) continue;
            rank_context.communicator.start_receive(client.rank, Tag::Header, &client.header, sizeof client.header);
            ++pending_count;
        }
        std::pair<int, Failure> first{INT_MAX, {}};
        std::optional<CollectiveCheck> config_check;
        for (; pending_count > 0; --pending_count) {
            const auto client =
                std::ranges::find(clients, rank_context.communicator.finish_any_receive(Tag::Header), &Client::rank);
            const Header& header = client->header;
            client->is_disconnected = header.is_closing;
            if (client->is_disconnected) {
                rank_context.transport->disconnect(client->rank);
                continue;
            }
            std::byte* input = receive_atoms(*client);
            const Failure failure = header.failure.has_failed ? header.failure : Failure::capture(client->rank, [&] {
                const Cell cell(header.cell, header.periodic);
                CollectiveCheck local(Call::Step);
                local.add(cell);
                local.add(header.parameters);
                local.hash_combine(CollectiveCheck::kParameters, {header.coulomb_constant});
                if (!config_check) configure(cell, header);
                merge(config_check, local);
                merge(step_check, spread(static_cast<int>(client - clients.begin()), input));
            });
            if (failure.has_failed && client->rank < first.first) first = {client->rank, failure};
        }
        return first.second;
    }

    static void merge(std::optional<CollectiveCheck>& all, const CollectiveCheck& client_check) {
        if (all) return all->merge(client_check);
        all = client_check;
    }

    void send_reply(const Reply& reply) {
        state_energies.assign(mesh.state_energies().begin(), mesh.state_energies().end());
        messages.clear();
        for (const Client& client : clients) {
            if (client.is_disconnected) continue;
            messages.push_back(client.output_message);
            state_energies.resize(std::max(state_energies.size(), client.header.states));
        }
        rank_context.transport->prepare(messages, {});
        rank_context.transport->start(messages, {});
        for (const Client& client : clients) {
            if (client.is_disconnected) continue;
            rank_context.communicator.start_send(client.rank, Tag::Energies, state_energies.data(),
                                                 client.header.states * sizeof(double));
            rank_context.communicator.start_send(client.rank, Tag::Reply, &reply, sizeof reply);
        }
        rank_context.transport->finish_sends(messages, true);
        for (const Client& client : clients) {
            for (const Tag tag : {Tag::Energies, Tag::Reply}) rank_context.communicator.finish_send(client.rank, tag);
        }
    }

    /// Returns nullopt once all clients have disconnected.
    std::optional<Failure> step() {
        if (closed) return std::nullopt;
        const Traffic previous_traffic = std::exchange(rank_context.communicator.traffic, {});
        std::optional<CollectiveCheck> step_check;
        const std::optional<Parameters> previous_request = requested;
        const std::optional<PlanConfig> previous_config = requested ? std::optional(mesh.config()) : std::nullopt;
        const Failure failure = receive_requests(step_check);
        Reply reply;
        reply.failure = Failure::capture(-1, [&] {
            const CollectiveCheck reduced_check = run_checked_collective(
                rank_context.communicator, mesh.group(), Call::Close,
                [&](CollectiveCheck& check) {
                    failure.rethrow();
                    if (!step_check) return;
                    if (std::ranges::any_of(clients, &Client::is_disconnected)) step_check->merge(check);
                    check = *step_check;
                },
                true);
            closed = !step_check;
            if (closed) return;
            reply.result = mesh.finish(reduced_check);
            mesh.monitor_accuracy(reduced_check);
        });
        if (reply.failure.has_failed && reply.failure.code == ErrorCode::Communication) reply.failure.rethrow();
        if (closed) {
            rank_context.communicator.traffic = previous_traffic;
            return std::nullopt;
        }
        send_reply(reply);
        if (reply.failure.has_failed) {
            // The servers may have adapted their grids to different cells.
            mesh.restore_config(previous_config);
            requested = previous_request;
        }
        return reply.failure;
    }

    RankContext rank_context;
    SharedMesh mesh;
    std::vector<Client> clients;
    std::optional<Parameters> requested;
    bool closed = false;
    std::vector<double> state_energies;
    std::vector<Message> messages;
};

MeshServer::MeshServer(const Ranks& ranks, const PlanOptions& options, const RankOptions& rank_options)
    : state_(std::make_unique<State>(ranks, options, rank_options)) {}

MeshServer::MeshServer(MeshServer&& other) noexcept = default;
MeshServer& MeshServer::operator=(MeshServer&& other) noexcept = default;
MeshServer::~MeshServer() = default;

bool MeshServer::step() {
    const std::optional<Failure> failure = state_->step();
    if (failure) failure->rethrow();
    return failure.has_value();
}

void MeshServer::serve() {
    while (state_->step()) {
    }
}

Traffic MeshServer::traffic() const {
    Traffic traffic = state_->rank_context.communicator.traffic;
    traffic.grid_bytes = state_->mesh.bytes();
    return traffic;
}

}  // namespace ewaldine
