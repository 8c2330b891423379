// cuFFT is loaded on first use, so that a program that never needs it runs where it is not installed.
#pragma once

#include <cufftXt.h>

namespace ewaldine::cuda {

/// The cuFFT entry points that the library calls.
struct CufftFunctions {
    decltype(&cufftCreate) create;
    decltype(&cufftDestroy) destroy;
    decltype(&cufftSetAutoAllocation) set_auto_allocation;
    decltype(&cufftMakePlanMany64) make_plan;
    decltype(&cufftSetWorkArea) set_work_area;
    decltype(&cufftSetStream) set_stream;
    decltype(&cufftXtExec) execute;
};

/// Thread-safe. Throws NoDevice if the library or a symbol is missing; a later call tries again.
const CufftFunctions& load_cufft();

}  // namespace ewaldine::cuda
