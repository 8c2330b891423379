#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "ewaldine/cell.hpp"
#include "ewaldine/device.hpp"
#include "ewaldine/export.h"
#include "ewaldine/lennard_jones.hpp"
#include "ewaldine/parameters.hpp"
#include "ewaldine/view.hpp"

namespace ewaldine {

/// In kJ/mol nm / e^2.
inline constexpr double kCoulombConstant = 138.935457644;

/// A set of the terms whose sum is the energy. Combine them with |.
enum class Terms : unsigned {
    None = 0,
    Mesh = 1,           ///< The long-range part of every interaction, each charge's with itself included.
    Pairs = 2,          ///< The short-range part, within the cutoff, of all pairs but the listed exclusions.
    Self = 4,           ///< Removes each charge's interaction with itself from the mesh term.
    Exclusions = 8,     ///< For each listed pair, scale / r less its long-range part.
    Background = 16,    ///< The zero wave: for periodic charges, the uniform background that neutralises them.
    LennardJones = 32,  ///< Its pairs, its listed pairs and its long range, if the plan has it.
    All = 63,
};

constexpr Terms operator|(Terms a, Terms b) { return Terms{static_cast<unsigned>(a) | static_cast<unsigned>(b)}; }
constexpr Terms operator&(Terms a, Terms b) { return Terms{static_cast<unsigned>(a) & static_cast<unsigned>(b)}; }

/// Whether the two sets share a term.
constexpr bool has(Terms set, Terms any) { return (static_cast<unsigned>(set) & static_cast<unsigned>(any)) != 0; }

/// An engine's own threads, to work on in place of OpenMP's, which spin after a call and would slow them down.
struct ThreadPool {
    /// Has each of its threads call work(data) once, and does not wait for that. The caller's thread works too.
    void (*start)(void* pool, void (*work)(void* data), void* data) = nullptr;
    /// Waits until all those calls have returned.
    void (*finish)(void* pool) = nullptr;
    void* pool = nullptr;
};

struct PlanOptions {
    Device device = {};
    Precision precision = Precision::Double;
    std::span<const Exclusion> exclusions = {};  ///< Copied. Repeats, in either order, count once.
    double coulomb_constant = kCoulombConstant;  ///< Dispersion ignores it.
    int threads = 0;                             ///< CPU only. 0 follows OpenMP. It never changes the result.
    void* stream = nullptr;       ///< CUDA only: the cudaStream_t to work on. Null is the default stream.
    bool mixed = false;           ///< CUDA only: runs the FFTs and the solve on the CPU, so every call blocks.
    bool time_stages = false;     ///< Fills in Statistics::seconds. On a GPU it adds microseconds to each stage.
    ThreadPool thread_pool = {};  ///< CPU only. `threads` limits how many of its threads take part.
    /// CUDA only: other kernels run beside the plan's. Its own then do not start early, which would hold
    /// multiprocessors.
    bool shares_device = false;
    /// With parameters from a tolerance, the plan runs check_accuracy on its first call and then as the atoms move, in
    /// about 1% of its time. A check allocates memory.
    bool monitor_accuracy = true;
    std::optional<LennardJones> lennard_jones = {};
};

struct TermEnergies {
    double mesh = 0;
    double pairs = 0;
    double self = 0;
    double exclusions = 0;
    double background = 0;
};

struct LennardJonesEnergies {
    double pairs = 0;  ///< Within its cutoff.
    double listed_pairs = 0;
    double long_range = 0;  ///< The tail correction, or all that the dispersion mesh adds.
};

/// What was not requested is zero.
struct Result {
    double energy = 0;
    TermEnergies terms;
    Matrix virial = {};  ///< The sum of r (x) F, or -dE/d(strain).
    /// These and `terms` add up to `energy`. A plan without the term does not write them to Request::device_result.
    LennardJonesEnergies lennard_jones = {};
};

/// How a call fits in with the caller's own work.
struct Signals {
    void* positions_ready = nullptr;  ///< CUDA only: a cudaEvent_t to wait for first.
    void* forces_ready = nullptr;     ///< CUDA only: a cudaEvent_t to record once all outputs are written.
    /// Called once all outputs are written. On a GPU that is from a thread of CUDA's, which must not call CUDA.
    void (*callback)(void* data) = nullptr;
    void* callback_data = nullptr;
};

/// How the atoms' charge states add up. Every other output is the sum over the states, each times its weight.
struct StateOptions {
    std::span<const double> weights = {};
    View energies = {};  ///< Of each state, unweighted. They are always overwritten.
    /// Promises that no atom differs between the states but those that did in the last call without this promise.
    /// A call on a GPU otherwise blocks once to find them. A graph makes the promise, and breaking it is a fault.
    bool same_atoms_differ = false;
};

/// Any points, which exclusions do not concern. One that lies on a charge gets all but that charge's infinite part.
struct Probes {
    ConstView positions = {};
    View potentials = {};
    View fields = {};
};

/// The potential that the mesh carries. With the erfc split, it is that of Gaussian charges whose standard deviation is
/// 1 / (sqrt(2) alpha). Value (x ny + y) nz + z is at the origin plus (x / nx, y / ny, z / nz) of the vectors.
struct PotentialGrid {
    std::array<int, 3> shape = {};
    View values = {};
    Vector origin = {};
    Matrix vectors = {};  ///< All zero stands for the cell's.
};

/// What one call computes. An output that is absent is skipped.
struct Request {
    View forces = {};
    View potentials = {};     ///< dE/dq for each atom.
    bool accumulate = false;  ///< Adds to the arrays instead of overwriting them.
    bool energy = true;
    bool virial = false;
    Terms terms = Terms::All;  ///< Every output holds these terms only.
    /// CUDA only: device or pinned memory that takes the energies and the virial, in place of the returned Result.
    Result* device_result = nullptr;
    /// CUDA only: three vectors in device memory, which stand in for the plan's cell. They are read when the work
    /// runs, so a graph follows them.
    ConstView device_cell = {};
    Signals signals = {};
    StateOptions states = {};
    Probes probes = {};
    PotentialGrid potential_grid = {};  ///< It needs the mesh term.
    View atom_energies = {};            ///< Half of each of an atom's interactions.
    View atom_virials = {};             ///< Likewise, as tensors. They take six more mesh steps.
    /// CUDA only: lets the call block to check its accuracy, which otherwise waits for `wait`. `compute` sets it
    /// whenever it blocks.
    bool may_block = false;
};

/// The times of the last call. Sorting is part of `spread` and of `pairs`.
struct StageSeconds {
    double atoms = 0;  ///< The self, exclusion and background terms, and adding up the outputs.
    double pairs = 0;
    double spread = 0;
    double convolve = 0;
    double gather = 0;
    double lennard_jones = 0;  ///< Its mesh counts as spread, convolve and gather.
};

struct Statistics {
    StageSeconds seconds;          ///< Zero without PlanOptions::time_stages.
    std::size_t sorts = 0;         ///< Of the atoms on the mesh, since the grid was set.
    std::size_t device_bytes = 0;  ///< GPU memory that the plan holds.
    /// At the last check, in the tolerance's units. It exceeds the tolerance if the plan could not refine its mesh. NaN
    /// for explicit parameters, and before the first check.
    double estimated_error = std::numeric_limits<double>::quiet_NaN();
    std::size_t list_builds = 0;                ///< Of the Coulomb pairs' neighbour list.
    std::size_t lennard_jones_list_builds = 0;  ///< Since its parameters or the exclusions were set.
};

/// Errors in the tolerance's units: each is at most the tolerance when the promise holds.
struct Errors {
    double force = 0;
    double potential = 0;
    double energy = 0;
    double virial = 0;
};

/// Marks the work that a plan had enqueued when the fence was recorded, and so tells when that work's arrays may be
/// freed. It may outlive the plan and its stream.
class Fence {
public:
    virtual ~Fence() = default;
    /// Never blocks. A fence in a captured graph completes when the graph and all its executables are destroyed.
    [[nodiscard]] virtual bool is_complete() const = 0;
    /// Blocks until the work has ended. For a fence in a captured graph it returns at once.
    virtual void wait() const = 0;
};

/// Owns the buffers for one device and precision, and serves every step of a simulation.
/// One plan takes one call at a time. Different plans may run on different threads.
class EWALDINE_API Plan {
public:
    Plan(const Cell& cell, const Parameters& parameters, const PlanOptions& options = {});
    Plan(Plan&& other) noexcept;
    Plan& operator=(Plan&& other) noexcept;
    ~Plan();

    /// Atom count, order and charges may differ from call to call. Arrays are in host memory or on the plan's device.
    /// It is enqueue, followed by wait if an array is in host memory or if there is a Result to return.
    Result compute(const Atoms& atoms, const Request& request = {});

    /// With arrays in device or pinned memory this does not block, and a CUDA graph can capture it.
    /// The arrays must live until the work is done.
    void enqueue(const Atoms& atoms, const Request& request = {});
    /// Finishes all work on the plan's stream. Returns the last result, or throws the first fault since the last wait.
    /// From a fault until then, outputs in device or pinned memory get NaN, and other outputs are left alone.
    /// It also throws if a later call failed after it had begun to overwrite that result.
    Result wait();
    /// Whether wait would return without blocking.
    [[nodiscard]] bool ready() const;
    /// Null on a CPU, where no work outlasts its call.
    [[nodiscard]] std::unique_ptr<Fence> record_fence() const;
    /// Whether the plan's stream is being captured into a CUDA graph.
    [[nodiscard]] bool is_capturing_graph() const;

    /// Never changes the split. Parameters with a promise keep their grid up to its strain; past that the plan
    /// chooses grid and window anew. A return to the first cell, or to one of the last four, restores that cell's.
    /// Returns whether they changed.
    bool set_cell(const Cell& cell);
    void set_parameters(const Parameters& parameters);
    void set_exclusions(std::span<const Exclusion> exclusions);
    /// Replaces or removes the Lennard-Jones term. Changes nothing if it throws.
    void set_lennard_jones(const std::optional<LennardJones>& lennard_jones);
    /// The last bits of a result depend on when the neighbour lists were built. This discards the lists, so that the
    /// following calls give the bits that they would on a new plan with the same parameters.
    void reset_neighbour_lists();
    /// Replaces PlanOptions::stream. Later work is ordered after the work on the old stream, which must still exist.
    /// It blocks only if the new stream is being captured and the old one is not. A CPU plan ignores it.
    void set_stream(void* stream);

    /// Measures the error of the whole sum on these atoms, against a far more accurate one. It leaves the result of
    /// an earlier `enqueue` and the grids of `Stages` intact.
    Errors estimate_error(const Atoms& atoms);

    /// Estimates the error on these atoms, by the error model where that is safe and otherwise by a measurement. If it
    /// exceeds the promise's tolerance, the plan takes a finer grid and window or double precision, never another
    /// split; that makes captured graphs stale. Returns the error that remains. The parameters must have a promise.
    double check_accuracy(const Atoms& atoms);

    [[nodiscard]] const Cell& cell() const;
    [[nodiscard]] const Parameters& parameters() const;
    [[nodiscard]] Device device() const;
    /// The one requested, unless only double precision can keep the parameters' promise or has the range for their
    /// scale.
    [[nodiscard]] Precision precision() const;
    /// Blocks until the plan's stream is idle. Once a graph has been captured, it estimates the error on the atoms of
    /// the last call or replay.
    [[nodiscard]] Statistics statistics() const;

private:
    friend class Stages;
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace ewaldine
