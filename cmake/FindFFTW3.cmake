# Defines FFTW3::double and FFTW3::single. Debian's FFTW has no CMake package of its own.
find_path(FFTW3_INCLUDE_DIR fftw3.h)
# FFTW's planner is global and not thread-safe, so the library must not share a copy with its host program.
find_library(FFTW3_double_ARCHIVE libfftw3.a)
find_library(FFTW3_single_ARCHIVE libfftw3f.a)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(FFTW3
  REQUIRED_VARS FFTW3_double_ARCHIVE FFTW3_single_ARCHIVE FFTW3_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Ewaldine needs FFTW's static libraries. On Debian and Ubuntu, install libfftw3-dev.")

foreach(precision double single)
  if(FFTW3_FOUND AND NOT TARGET FFTW3::${precision})
    add_library(FFTW3::${precision} UNKNOWN IMPORTED)
    set_target_properties(FFTW3::${precision} PROPERTIES
      IMPORTED_LOCATION "${FFTW3_${precision}_ARCHIVE}"
      INTERFACE_LINK_OPTIONS "LINKER:--exclude-libs=libfftw3.a:libfftw3f.a"
      INTERFACE_INCLUDE_DIRECTORIES "${FFTW3_INCLUDE_DIR}")
  endif()
endforeach()
