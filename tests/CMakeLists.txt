find_package(GTest REQUIRED)
include(GoogleTest)
find_package(nlohmann_json REQUIRED)

set(EWALDINE_REFERENCE_DIR "${PROJECT_SOURCE_DIR}/../shared/reference" CACHE PATH
  "Other projects' published values. Tests that need them skip if this directory is absent.")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
# The tests of many ranks run on threads with the rest, and again on MPI.
add_library(test_support OBJECT ${support_sources} ranks/plan_test.cpp ranks/server_test.cpp)
target_link_libraries(test_support PUBLIC ewaldine_objects GTest::gtest nlohmann_json::nlohmann_json)
target_include_directories(test_support PUBLIC .)
target_compile_options(test_support PUBLIC -O1)
set_target_properties(test_support PROPERTIES UNITY_BUILD ${EWALDINE_UNITY})
set_source_files_properties(support/errors.cpp support/ewald_sum.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ewaldine_tests ${sources} ranks/on_threads.cpp)
target_link_libraries(ewaldine_tests PRIVATE test_support ewaldine_objects GTest::gtest_main)
set_target_properties(ewaldine_tests PROPERTIES UNITY_BUILD ${EWALDINE_UNITY} UNITY_BUILD_BATCH_SIZE 5)
gtest_discover_tests(ewaldine_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS library TIMEOUT 300)
target_compile_definitions(test_support PUBLIC
  EWALDINE_REFERENCE_DIR="${EWALDINE_REFERENCE_DIR}" EWALDINE_DATA_DIR="${PROJECT_SOURCE_DIR}/python/ewaldine/data")

# These few files are quick to compile again. The directory's own flags may name a sanitizer that excludes this one.
add_executable(thread_sanitizer_tests EXCLUDE_FROM_ALL thread_pool_test.cpp
  ../src/cpu/runtime/thread_pool_adapter.cpp ../src/cpu/runtime/openmp.cpp)
target_include_directories(thread_sanitizer_tests PRIVATE . ../src ../include)
target_link_libraries(thread_sanitizer_tests PRIVATE GTest::gtest_main OpenMP::OpenMP_CXX hwy::hwy)
target_compile_options(thread_sanitizer_tests PRIVATE -O1 -fno-sanitize=all -fsanitize=thread)
target_link_options(thread_sanitizer_tests PRIVATE -fno-sanitize=all -fsanitize=thread)
set_target_properties(thread_sanitizer_tests PROPERTIES UNITY_BUILD ${EWALDINE_UNITY})

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS C CXX)
set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1)
if(MPI_FOUND)
  add_executable(mpi_tests ranks/on_mpi.cpp)
  target_link_libraries(mpi_tests PRIVATE test_support ewaldine_objects MPI::MPI_CXX)
  add_test(NAME mpi COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 12 $<TARGET_FILE:mpi_tests> --gtest_brief=1)

  add_executable(mpi_c_test ranks/c_api_test.c)
  target_link_libraries(mpi_c_test PRIVATE ewaldine MPI::MPI_C m)
  add_test(NAME mpi_c COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:mpi_c_test>)
  # One test reads the GPU's free memory, which other processes would change.
  set_tests_properties(mpi mpi_c PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600 LABELS mpi RUN_SERIAL ${EWALDINE_CUDA})
endif()

foreach(name IN ITEMS c_api c_api_lennard_jones)
  add_executable(${name}_test ${name}_test.c)
  target_compile_options(${name}_test PRIVATE -pedantic-errors)
  target_link_libraries(${name}_test PRIVATE ewaldine m)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES LABELS library)
endforeach()

if(EWALDINE_CUDA)
  add_test(NAME no_cufft_at_load_time COMMAND "${CMAKE_READELF}" --dynamic $<TARGET_FILE:ewaldine>)
  set_tests_properties(no_cufft_at_load_time PROPERTIES FAIL_REGULAR_EXPRESSION "libcu")
endif()

# Users' programs may keep to older standards than ours.
foreach(standard IN ITEMS c99 c++20)
  string(REGEX REPLACE "[0-9]+" "" language ${standard})
  set(headers "${PROJECT_SOURCE_DIR}/include/ewaldine/*.h")
  if(language STREQUAL "c++")
    list(APPEND headers "${headers}pp")
  endif()
  file(GLOB headers CONFIGURE_DEPENDS ${headers})
  if(NOT MPI_FOUND)
    list(FILTER headers EXCLUDE REGEX "mpi[^/]*$")
  endif()
  list(TRANSFORM headers PREPEND -include)
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_includes)
  add_test(NAME headers_${standard} COMMAND "${CMAKE_C_COMPILER}" -x ${language} -std=${standard} -pedantic-errors
    -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include" ${mpi_includes} ${headers} /dev/null)
endforeach()

# The examples are a project of their own, so building them against an installed copy tests the package.
add_test(NAME install COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${CMAKE_CURRENT_BINARY_DIR}/prefix")
add_test(NAME installed_examples COMMAND "${CMAKE_CTEST_COMMAND}"
  --build-and-test "${PROJECT_SOURCE_DIR}/examples" "${CMAKE_CURRENT_BINARY_DIR}/installed_examples"
  --build-generator "${CMAKE_GENERATOR}"
  --build-options "-DCMAKE_PREFIX_PATH=${CMAKE_CURRENT_BINARY_DIR}/prefix"
    "-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
    "-DCMAKE_C_FLAGS=${CMAKE_C_FLAGS}" "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}"
  --test-command "${CMAKE_CTEST_COMMAND}" --output-on-failure --no-tests=error)
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(installed_examples PROPERTIES FIXTURES_REQUIRED installed ENVIRONMENT "${mpi_environment}")
if(EWALDINE_CUDA)
  set_property(TEST installed_examples APPEND PROPERTY ENVIRONMENT
    "CUDACXX=${CMAKE_CUDA_COMPILER}" "CUDAHOSTCXX=${CMAKE_CUDA_HOST_COMPILER}")
endif()
