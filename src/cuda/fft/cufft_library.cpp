#include "cuda/fft/cufft_library.hpp"

#include <dlfcn.h>

#include <memory>

#include "core/fail.hpp"
#include "cuda/runtime/runtime.hpp"

namespace ewaldine::cuda {
namespace {

using LibraryHandle = std::unique_ptr<void, Destroy<dlclose>>;

[[noreturn]] void throw_load_error() {
    fail(ErrorCode::NoDevice, "cuFFT could not be loaded: ", dlerror(), "; add its directory to LD_LIBRARY_PATH");
}

template <class Function>
void resolve_symbol(const LibraryHandle& library, const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library.get(), name));
    if (function == nullptr) throw_load_error();
}

CufftFunctions resolve_functions() {
    // RTLD_NODELETE keeps the library mapped after the handle is closed: plans may be destroyed at exit.
    const LibraryHandle library(
        dlopen(concatenate("libcufft.so.", CUFFT_VER_MAJOR).c_str(), RTLD_LAZY | RTLD_NODELETE));
    if (!library) throw_load_error();
    CufftFunctions functions{};
    resolve_symbol(library, "cufftCreate", functions.create);
    resolve_symbol(library, "cufftDestroy", functions.destroy);
    resolve_symbol(library, "cufftSetAutoAllocation", functions.set_auto_allocation);
    resolve_symbol(library, "cufftMakePlanMany64", functions.make_plan);
    resolve_symbol(library, "cufftSetWorkArea", functions.set_work_area);
    resolve_symbol(library, "cufftSetStream", functions.set_stream);
    resolve_symbol(library, "cufftXtExec", functions.execute);
    return functions;
}

}  // namespace

const CufftFunctions& load_cufft() {
    static const CufftFunctions functions = resolve_functions();
    return functions;
}

}  // namespace ewaldine::cuda
