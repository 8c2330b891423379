include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/ewaldine")
install(TARGETS ewaldine EXPORT ewaldine)
install(DIRECTORY include/ewaldine TYPE INCLUDE)
# The shared library hides its dependencies, so the exported target is the whole package.
install(EXPORT ewaldine NAMESPACE ewaldine:: FILE ewaldine-config.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(ewaldine-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/ewaldine-config-version.cmake" DESTINATION "${package_dir}")
