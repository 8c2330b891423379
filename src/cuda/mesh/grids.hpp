#pragma once

#include "cuda/mesh/mesh_call.hpp"
#include "cuda/mesh/tiling.hpp"
#include "math/fft.hpp"
#include "math/influence.hpp"

namespace ewaldine::cuda {

/// The device arrays of a convolution. It reads `charge`, writes the potential to `real`, zeroes `charge`, and advances
/// `state`.
template <class Real>
struct Grids {
    Int3 size;
    double* charge;
    Real* real;
    SortState* state;
    FourierPolynomials<Real> split;
    int split_coefficients;
};

}  // namespace ewaldine::cuda
