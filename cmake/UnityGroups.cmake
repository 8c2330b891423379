# Compiles the given sources of a target as one translation unit for each directory. Parsing the standard library's
# headers takes longer than compiling most of the files. Names in anonymous namespaces must differ within a directory.
function(group_sources_by_directory target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${EWALDINE_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE relative_path)
    string(REGEX MATCH "^[^/]+" directory "${relative_path}")
    set_property(SOURCE "${source}" PROPERTY UNITY_GROUP ${directory})
  endforeach()
endfunction()
