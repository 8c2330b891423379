find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS src/module.cpp src/parameters.cpp src/plan.cpp
  src/batch.cpp src/distributed.cpp src/lennard_jones.cpp src/stages.cpp src/text.cpp src/tune.cpp)
set_target_properties(_core nanobind-static PROPERTIES UNITY_BUILD ${EWALDINE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(nanobind-static PRIVATE -Wno-shadow)
target_link_libraries(_core PRIVATE ewaldine)
add_custom_target(python_package DEPENDS _core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN")
# A RUNPATH would hide the interpreter's own path, so conda's packages would get the system's older libstdc++.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _core LIBRARY DESTINATION ewaldine COMPONENT python EXCLUDE_FROM_ALL)
# The module and the OpenMM plugin share one copy of the library.
install(TARGETS ewaldine LIBRARY DESTINATION ewaldine COMPONENT python NAMELINK_SKIP EXCLUDE_FROM_ALL)

# auditwheel does not find libraries that are loaded with dlopen.
if(EWALDINE_CUDA AND EWALDINE_BUNDLE_CUFFT)
  file(REAL_PATH "${CUDA_cufft_LIBRARY}" cufft_file)
  string(REGEX MATCH "libcufft\\.so\\.[0-9]+" cufft_soname "${cufft_file}")
  install(FILES "${cufft_file}" RENAME ${cufft_soname} DESTINATION ewaldine COMPONENT python EXCLUDE_FROM_ALL)
  set_property(TARGET ewaldine PROPERTY INSTALL_RPATH "$ORIGIN")
endif()
