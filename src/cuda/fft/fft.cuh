// The device's side of fft_passes.hpp.
#pragma once

#include "cuda/fft/fft_passes.hpp"
#include "cuda/fft/modes.cuh"

namespace ewaldine::cuda {

template <int kRadix, class Real>
__device__ __forceinline__ void run_pass(const FftPass& pass, bool reversed, const Complex<Real>* roots,
                                         Complex<Real>* data) {
    const int step = pass.gap.value * pass.point_stride;
#pragma unroll 1
    for (int index = threadIdx.x; index < pass.butterflies; index += blockDim.x) {
        // Neighbouring lanes take neighbouring lines, which lie in different banks.
        const int butterfly = pass.lines.quotient(index);
        const int group = pass.gap.quotient(butterfly);
        const int offset = butterfly - group * pass.gap.value;
        Complex<Real>* first = data + (index - butterfly * pass.lines.value) * pass.line_stride +
                               group * kRadix * step + offset * pass.point_stride;
        Complex<Real> v[kRadix];
        const auto twiddle = [&] {
#pragma unroll
            for (int k = 1; k < kRadix; ++k) v[k] = v[k] * roots[pass.first_root + k * offset * pass.root_step];
        };
#pragma unroll
        for (int k = 0; k < kRadix; ++k) v[k] = first[k * step];
        if (pass.gap.value > 1 && reversed) twiddle();
        transform(v);
        if (pass.gap.value > 1 && !reversed) twiddle();
#pragma unroll
        for (int k = 0; k < kRadix; ++k) first[k * step] = v[k];
    }
}

template <int kLow, int kHigh, class Real>
__device__ __forceinline__ void dispatch_pass(const FftPass& pass, bool reversed, const Complex<Real>* roots,
                                              Complex<Real>* data) {
    constexpr int kMiddle = (kLow + kHigh) / 2;
    if constexpr (kLow == kHigh) {
        run_pass<kLow>(pass, reversed, roots, data);
    } else if (pass.radix <= kMiddle) {
        dispatch_pass<kLow, kMiddle>(pass, reversed, roots, data);
    } else {
        dispatch_pass<kMiddle + 1, kHigh>(pass, reversed, roots, data);
    }
}

/// The block transforms its array, between barriers.
template <class Real>
__device__ __forceinline__ void run_passes(const FftPass* passes, int count, int max_butterflies, bool reversed,
                                           const Complex<Real>* roots, Complex<Real>* data) {
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
        FftPass pass = passes[reversed ? count - 1 - k : k];
        pass.butterflies = min(pass.butterflies, max_butterflies);
        dispatch_pass<2, kMaxRadix>(pass, reversed, roots, data);
        __syncthreads();
    }
}

}  // namespace ewaldine::cuda
