if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for Turing to Hopper, and for Blackwell if nvcc supports it. Other GPUs compile Hopper's PTX on first use.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  execute_process(COMMAND "${EWALDINE_NVCC}" --list-gpu-code OUTPUT_VARIABLE supported_architectures)
  foreach(architecture 100 120)
    if(supported_architectures MATCHES "sm_${architecture}\n")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
    endif()
  endforeach()
endif()

# CMake would prefer an nvcc beside the C++ compiler to the one on the path, and that may be another toolkit's.
if(EWALDINE_NVCC AND NOT (CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX}))
  set(CMAKE_CUDA_COMPILER "${EWALDINE_NVCC}" CACHE FILEPATH "CUDA compiler")
endif()

function(nvcc_accepts accepted compiler)
  execute_process(COMMAND "${EWALDINE_NVCC}" -ccbin "${compiler}" -E -x cu /dev/null
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# nvcc refuses a GCC that is newer than itself, so the .cu files may need an older one than the rest.
if(EWALDINE_NVCC AND NOT (CMAKE_CUDA_COMPILER_LOADED OR CMAKE_CUDA_HOST_COMPILER OR DEFINED ENV{CUDAHOSTCXX}))
  find_program(CMAKE_CUDA_HOST_COMPILER NAMES "${CMAKE_CXX_COMPILER}" g++-15 g++-14 g++-13 g++-12 g++
    VALIDATOR nvcc_accepts)
  if(NOT CMAKE_CUDA_HOST_COMPILER)
    message(FATAL_ERROR "${EWALDINE_NVCC} accepts none of the GCCs found. Update CUDA, name a GCC that it supports "
      "in CUDAHOSTCXX, or build for CPUs alone with -DEWALDINE_CUDA=OFF.")
  endif()
endif()
enable_language(CUDA)
# That GCC's libstdc++ would come first on the linker's path, and lack what the newer one's code needs.
list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/gcc/")

set(CMAKE_CUDA_STANDARD 20) # The newest that CUDA 13.0 knows.
# FindCUDAToolkit would prefer the system's runtime to this nvcc's, and looks for the other libraries beside it.
find_library(CUDA_CUDART cudart HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
find_package(CUDAToolkit 12.5 REQUIRED)
# cuFFT is loaded with dlopen, which searches the caller's run path.
list(APPEND CMAKE_BUILD_RPATH "${CUDAToolkit_LIBRARY_DIR}")
