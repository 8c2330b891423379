// Many periodic systems at once, with the derivatives that training a model needs.
#pragma once

#include "ewaldine/plan.hpp"

namespace ewaldine {

/// One integer for each atom.
struct Indices {
    const void* data = nullptr;
    int bytes = 8;  ///< Of each: 4 or 8.
    std::ptrdiff_t stride = 1;
};

/// All arrays of a call are on the plan's device.
struct Batch {
    ConstView positions;
    ConstView charges;
    ConstView cells;       ///< A tensor for each system: its three row vectors.
    Indices systems = {};  ///< Each atom's, in any order. Without them there is one system.
};

/// A change of a batch. What is absent stays as it is, so changing a cell alone does not move its atoms.
struct BatchDirection {
    ConstView positions = {};
    ConstView charges = {};
    ConstView cells = {};
};

/// An output that is absent is not written.
struct BatchOutputs {
    View energies = {};
    View forces = {};
    View potentials = {};
    View virials = {};
    View cell_gradients = {};  ///< Of each energy, at fixed positions.
};

struct BatchOptions {
    /// Each system gets a cutoff and a grid from its cell and its atom count alone, and an energy with two continuous
    /// derivatives.
    double tolerance = kDefaultTolerance;
    /// Those with a promise stand for its tolerance. Explicit ones serve every system as they are.
    std::optional<Parameters> parameters = {};
    Device device = {};
    Precision precision = Precision::Double;  ///< Of the pairs. The mesh always works in double.
    double coulomb_constant = kCoulombConstant;
};

struct BatchCall {
    int threads = 0;         ///< CPU only. 0 follows OpenMP. It never changes the result.
    void* stream = nullptr;  ///< CUDA only.
    /// CUDA only. If it is false, or a graph is being captured, the call never blocks, and bad input that only the
    /// device can see makes all outputs NaN instead of throwing.
    bool wait = true;
    /// In place of the plan's own memory. It has `workspace_bytes`, is aligned to 256, and lives until the work is
    /// done.
    std::span<std::byte> workspace = {};
};

/// The whole Coulomb sum of each system. On a GPU a call takes a fixed number of launches, and plans on the device.
/// One plan takes one call at a time.
class EWALDINE_API BatchPlan {
public:
    explicit BatchPlan(const BatchOptions& options = {});
    BatchPlan(BatchPlan&& other) noexcept;
    BatchPlan& operator=(BatchPlan&& other) noexcept;
    ~BatchPlan();

    void compute(const Batch& batch, const BatchOutputs& outputs, const BatchCall& call = {});
    /// Writes each output's exact derivative along the direction. The energy's Hessian is symmetric, so this also
    /// serves to propagate gradients backwards.
    void differentiate(const Batch& batch, const BatchDirection& direction, const BatchOutputs& outputs,
                       const BatchCall& call = {});

    [[nodiscard]] std::size_t workspace_bytes(std::size_t atoms, std::size_t systems, bool differentiates) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace ewaldine
