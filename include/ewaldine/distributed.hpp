// One mesh over many ranks, which are MPI processes or threads.
//
// The terms are mesh, self and background, which is what Terms::All means here. The outputs are forces, potentials,
// energies and the virial. Every call here but the queries is collective, and bad input on one rank throws on all.
#pragma once

#include <memory>
#include <vector>

#include "ewaldine/error.hpp"
#include "ewaldine/messenger.h"
#include "ewaldine/plan.hpp"

namespace ewaldine {

/// One rank's handle on a set of ranks. Copies share it, and take one call at a time between them.
class EWALDINE_API Ranks {
public:
    /// Takes over the messenger.
    explicit Ranks(const ewaldine_messenger& messenger);

    /// One for each of this many threads. Each may have a device of its own.
    static std::vector<Ranks> threads(int count);

    [[nodiscard]] int rank() const;
    [[nodiscard]] int size() const;

    /// Takes the place of this rank's part in a collective call, which then throws the error on every rank.
    /// A client has MeshClient::send_error for its steps.
    [[noreturn]] void fail(const Error& error) const;

    /// Returns prepare(), which readies a collective call's arguments, or fails with its Error.
    template <class Prepare>
    [[nodiscard]] auto together(const Prepare& prepare) const {
        try {
            return prepare();
        } catch (const Error& error) {
            fail(error);
        }
    }

    struct Shared;
    [[nodiscard]] Shared& shared() const { return *shared_; }

private:
    std::shared_ptr<Shared> shared_;
};

enum class Layout {
    Automatic,
    Replicated,  ///< Each rank gets the whole grid, and transforms it.
    Slabs,       ///< Planes, a transpose, and lines.
    Pencils,     ///< Lines three times, with two transposes.
};

/// How device memory gets from one rank to another.
enum class TransportKind {
    Automatic,    ///< The last of these that works.
    HostBuffers,  ///< Messages from pinned host memory.
    CudaAware,    ///< Messages from device memory.
    Direct,       ///< Copies from device to device within a node, and messages between nodes.
};

struct RankOptions {
    Layout layout = Layout::Automatic;  ///< Clients ignore it.
    TransportKind transport = TransportKind::Automatic;
};

/// Of this rank, in the last step.
struct Traffic {
    std::size_t bytes = 0;  ///< Sent, control messages included.
    std::size_t messages = 0;
    std::size_t grid_bytes = 0;  ///< The grids and buffers that it holds.
};

/// Each rank passes its own atoms. Rank 0 holds them all while it chooses.
EWALDINE_API Parameters choose_parameters(const Ranks& ranks, const Atoms& atoms, const Cell& cell,
                                          const ChooseOptions& options = {});

/// Each rank passes its own atoms, however they are distributed, and gets their forces with the global sums.
/// Traffic and memory follow the box that a rank's atoms span.
class EWALDINE_API DistributedPlan {
public:
    DistributedPlan(const Ranks& ranks, const Cell& cell, const Parameters& parameters, const PlanOptions& options = {},
                    const RankOptions& rank_options = {});
    DistributedPlan(DistributedPlan&& other) noexcept;
    DistributedPlan& operator=(DistributedPlan&& other) noexcept;
    ~DistributedPlan();

    /// It blocks. All ranks must ask for the same terms and weights, and each for any outputs.
    Result compute(const Atoms& atoms, const Request& request = {});

    /// If either throws, every rank keeps its old cell and parameters.
    bool set_cell(const Cell& cell);
    void set_parameters(const Parameters& parameters);

    [[nodiscard]] const Cell& cell() const;
    [[nodiscard]] const Parameters& parameters() const;
    [[nodiscard]] Layout layout() const;
    [[nodiscard]] TransportKind transport() const;
    [[nodiscard]] Traffic traffic() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// A particle rank. Each of the ranks makes either a client or a server, and there are at least as many clients.
/// Of the options it takes the device and stream of its own buffers, and the Coulomb constant.
class EWALDINE_API MeshClient {
public:
    MeshClient(const Ranks& ranks, const Cell& cell, const Parameters& parameters, const PlanOptions& options = {},
               const RankOptions& rank_options = {});
    MeshClient(MeshClient&& other) noexcept;
    MeshClient& operator=(MeshClient&& other) noexcept;
    /// Tells the server, after it has finished any step that is under way.
    ~MeshClient();

    /// Starts a step, and posts the receive. It never waits for the server. The request's outputs must live until
    /// `receive`, and bad input is thrown there.
    void send(const Atoms& atoms, const Request& request = {});

    /// In place of `send`, makes the step fail on every client.
    void send_error(const Error& error);

    /// Writes the outputs, and returns the global sums. Device arrays are written in the stream's order, and followed
    /// by the request's event.
    Result receive();

    /// These travel with the next step, in which all clients must have the same.
    void set_cell(const Cell& cell);
    void set_parameters(const Parameters& parameters);

    [[nodiscard]] Traffic traffic() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// A mesh rank. Several share the grid as a DistributedPlan does, and each serves a run of consecutive clients.
class EWALDINE_API MeshServer {
public:
    explicit MeshServer(const Ranks& ranks, const PlanOptions& options = {}, const RankOptions& rank_options = {});
    MeshServer(MeshServer&& other) noexcept;
    MeshServer& operator=(MeshServer&& other) noexcept;
    ~MeshServer();

    /// Serves one step, or returns false once all clients are gone. It throws what the clients get, and can go on.
    bool step();

    /// Serves until all clients are gone, and leaves their errors to them.
    void serve();

    [[nodiscard]] Traffic traffic() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace ewaldine
