# Compiles each folder of a target as one unit. Most of a compiler's time, and of clang-tidy's, goes on the
# headers that the files share. So the names in a folder's anonymous namespaces must differ.
option(TENSORKEG_UNITY "Compile each folder as one unit" ON)

function(tensorkeg_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORKEG_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # A kernel's pragma would give its instruction set to the files after it.
  list(FILTER sources EXCLUDE REGEX /kernels/)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()
