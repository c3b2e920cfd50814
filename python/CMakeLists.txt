find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NOSTRIP PROTECT_STACK NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_native PRIVATE tensorkeg Python::NumPy)
# The library's symbols stay private, so that calls within it are direct and cannot meet another copy's.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(native/module.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSORKEG_VERSION="${PROJECT_VERSION}")
tensorkeg_compile_by_folder(_native)

if(SKBUILD)
  include(wheel.cmake)
else()
  # The extension beside links to the sources makes this build folder importable.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorkeg)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS tensorkeg/[a-z]* tensorkeg/*.py tensorkeg/*.pyi)
  foreach(entry IN LISTS entries)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
