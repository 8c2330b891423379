// The mesh term one stage at a time, with its grids open to the caller.
#pragma once

#include "ewaldine/plan.hpp"

namespace ewaldine {

/// The real grid has the parameters' shape. Along an axis of n points and for a window of order P, point g lies at
/// the fractional coordinate (g + 1 - P / 2) / n. The Fourier grid holds complex numbers, and the first nz / 2 + 1
/// frequencies along z.
enum class GridKind { Real, Fourier };

/// Point (x, y, z) is element x * strides[0] + y * strides[1] + z. A complex number is one element.
struct GridView {
    void* data = nullptr;
    GridKind kind = GridKind::Real;
    std::array<int, 3> shape = {};
    std::array<std::ptrdiff_t, 2> strides = {};
    Precision precision = Precision::Double;
    Device device = {};
};

/// Along axis a, atom i touches the points first[3 i + a] + j, modulo the grid's size, for j below the order P.
struct WindowWeights {
    std::vector<int> first;
    std::vector<double> weights;  ///< At (3 i + a) P + j.
    std::vector<double> slopes;   ///< Their derivatives, per grid spacing that the atom moves.
};

/// Works on a plan, which must outlive it. Each stage is enqueued as Plan::enqueue's work is, and Plan::wait returns
/// the energy and virial of the last solve. In order, the stages give what the plan does for Terms::Mesh.
class EWALDINE_API Stages {
public:
    /// Each charge state has grids of its own.
    explicit Stages(Plan& plan, int charge_state = 0);

    /// The weights that spread and gather use, in host memory. Those two evaluate them as they go.
    [[nodiscard]] WindowWeights window_weights(const Atoms& atoms) const;
    /// Overwrites the real grid with the atoms' charge: this state's, if they have states.
    void spread(const Atoms& atoms);
    /// Neither transform is normalised, and each destroys its input.
    void forward_fft();
    /// Multiplies the Fourier grid by the influence function, for a unit Coulomb constant.
    void solve(bool energy = true, bool virial = false);
    void inverse_fft();
    /// Interpolates the real grid, times the Coulomb constant and the weight, at the atoms of the last spread.
    void gather(const View& forces, const View& potentials = {}, bool accumulate = false, double weight = 1);

    /// The plan's own memory, which stays in place until its parameters change. Plan::compute overwrites it.
    [[nodiscard]] GridView grid(GridKind kind) const;
    /// Copy a grid to or from the caller's, of the same kind, shape and precision, in host or device memory.
    /// With host memory they block.
    void read(const GridView& target);
    void write(const GridView& source);

private:
    Plan::State& state_;
    int charge_state_;
};

}  // namespace ewaldine
