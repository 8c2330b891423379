# A project of its own, which uses an installed Ewaldine as yours would.
cmake_minimum_required(VERSION 3.22)
project(ewaldine_examples LANGUAGES C CXX)

find_package(ewaldine 0.1 REQUIRED)
enable_testing()

foreach(source rock_salt.cpp rock_salt.c)
  string(REPLACE "." "_" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ewaldine::ewaldine)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "Madelung constant 1\\.74756459")
endforeach()

add_executable(free_energy free_energy.cpp)
target_link_libraries(free_energy PRIVATE ewaldine::ewaldine)
add_test(NAME free_energy COMMAND free_energy)
set_tests_properties(free_energy PROPERTIES PASS_REGULAR_EXPRESSION "dE/dlambda -4\\.8466278")

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(molecular_dynamics molecular_dynamics.cu)
  target_compile_options(molecular_dynamics PRIVATE -std=c++20)
  target_link_libraries(molecular_dynamics PRIVATE ewaldine::ewaldine)
  add_test(NAME molecular_dynamics COMMAND molecular_dynamics)
  set_tests_properties(molecular_dynamics PROPERTIES
    PASS_REGULAR_EXPRESSION "tuned +force error [0-9]" SKIP_REGULAR_EXPRESSION "skipped: ")
endif()
