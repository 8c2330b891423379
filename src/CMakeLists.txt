find_package(OpenMP REQUIRED GLOBAL COMPONENTS CXX)
find_package(FFTW3 REQUIRED)
find_package(hwy 1.0.3 CONFIG QUIET GLOBAL)
if(NOT hwy_FOUND)
  message(FATAL_ERROR "Highway 1.0.3 or later was not found. On Debian and Ubuntu, install libhwy-dev.")
endif()

function(add_object_library target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PUBLIC "${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno>")
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # Highway's foreach_target.h includes its caller once for each instruction set, so those files are compiled alone.
  # So are the other large files, which keeps a parallel build balanced.
  list(FILTER sources EXCLUDE REGEX "/(cpu|cuda)/[a-z]+/(.*_kernels|sort|spread|gather|batch)\\.|/cpu/backend\\.")
  group_sources_by_directory(${target} ${sources})
endfunction()

# The code is compiled once, for the shared library and the tests of internals.
add_object_library(ewaldine_objects core/*.cpp math/*.cpp parameters/*.cpp backend/*.cpp cpu/*.cpp plan/*.cpp batch/*.cpp
  tuning/*.cpp distributed/*.cpp c_api/*.cpp)
target_link_libraries(ewaldine_objects PUBLIC OpenMP::OpenMP_CXX FFTW3::double FFTW3::single hwy::hwy ${CMAKE_DL_LIBS})
set_property(SOURCE plan/devices.cpp PROPERTY COMPILE_DEFINITIONS EWALDINE_VERSION="${PROJECT_VERSION}")

# CUDA's flags stay off the other objects, so that builds with and without CUDA share them.
if(EWALDINE_CUDA)
  add_object_library(ewaldine_cuda_objects cuda/*.cu cuda/*.cpp)
  target_compile_options(ewaldine_cuda_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
  target_link_libraries(ewaldine_cuda_objects PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_link_libraries(ewaldine_objects INTERFACE ewaldine_cuda_objects $<TARGET_OBJECTS:ewaldine_cuda_objects>)
  target_compile_definitions(ewaldine_objects INTERFACE EWALDINE_WITH_CUDA)
  set_property(SOURCE plan/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS EWALDINE_WITH_CUDA)
  list(APPEND CMAKE_INSTALL_RPATH "${CUDAToolkit_LIBRARY_DIR}") # For cuFFT.
endif()

add_library(ewaldine SHARED)
add_library(ewaldine::ewaldine ALIAS ewaldine)
target_link_libraries(ewaldine PRIVATE ewaldine_objects)
target_include_directories(ewaldine PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
# Engines include the headers in their CUDA files, so the headers keep to C++20.
target_compile_features(ewaldine INTERFACE cxx_std_20)
set_target_properties(ewaldine PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH_USE_LINK_PATH ON)
