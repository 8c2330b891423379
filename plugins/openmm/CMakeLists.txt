find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND "${Python_EXECUTABLE}" -c
    "from openmm import version; print(version.short_version, version.openmm_library_path, sep=';', end='')"
  OUTPUT_VARIABLE openmm RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The plugin is built for the OpenMM that ${Python_EXECUTABLE} imports, and it has none.")
endif()
list(POP_FRONT openmm openmm_version openmm_libraries)
if(NOT openmm_version MATCHES "^8\\.6\\.")
  message(FATAL_ERROR "The plugin needs OpenMM 8.6, not ${openmm_version}.")
endif()
set(openmm_headers "${openmm_libraries}/../include")

add_library(openmm_common OBJECT kernel.cpp meshes.cpp particles.cpp)
target_include_directories(openmm_common SYSTEM PUBLIC "${openmm_headers}" "${openmm_headers}/openmm/reference")
target_link_libraries(openmm_common PUBLIC ewaldine "${openmm_libraries}/libOpenMM.so")
target_compile_definitions(openmm_common PRIVATE EWALDINE_OPENMM_VERSION="${openmm_version}")
set_target_properties(openmm_common PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ${EWALDINE_UNITY})
add_custom_target(openmm_plugin)
if(EWALDINE_PYTHON)
  add_dependencies(python_package openmm_plugin)
endif()

function(add_platform name)
  string(TOLOWER ${name} lower)
  # OpenMM has loaded the platform by then, so its name is enough. Its CUDA package need not be here to build.
  file(CONFIGURE OUTPUT empty.c CONTENT "")
  add_library(OpenMM${name} SHARED EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/empty.c")
  set_target_properties(OpenMM${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY names)

  add_library(EwaldineOpenMM${name} MODULE ${lower}.cpp)
  target_include_directories(EwaldineOpenMM${name} SYSTEM PRIVATE "${openmm_headers}/openmm/${lower}")
  target_link_libraries(EwaldineOpenMM${name} PRIVATE -Wl,--no-as-needed openmm_common OpenMM${name} ${ARGN})
  set_target_properties(EwaldineOpenMM${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  add_dependencies(openmm_plugin EwaldineOpenMM${name})
  install(TARGETS EwaldineOpenMM${name} LIBRARY DESTINATION ewaldine COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

add_platform(CPU)
if(EWALDINE_CUDA)
  add_platform(CUDA CUDA::cuda_driver)
endif()
