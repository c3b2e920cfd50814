cmake_minimum_required(VERSION 3.25)
project(tensorkeg VERSION 0.1.0 LANGUAGES CXX)

option(TENSORKEG_PYTHON "Build the Python package for the interpreter Python_EXECUTABLE" OFF)
option(TENSORKEG_MPI "Find MPI, and define the target tensorkeg::mpi" OFF)
option(TENSORKEG_TESTS "Build the tests, examples and benchmarks" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "")
  endif()
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wall$<SEMICOLON>-Wextra>)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX /src/device/cuda/)
add_library(tensorkeg ${sources})
add_library(tensorkeg::tensorkeg ALIAS tensorkeg)
set_target_properties(tensorkeg PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(tensorkeg PUBLIC cxx_std_20)
target_compile_options(tensorkeg PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
target_include_directories(tensorkeg
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(tensorkeg PRIVATE ${TENSORKEG_DEPENDENCIES})

add_subdirectory(cli)
include(cmake/cuda.cmake)
include(cmake/install.cmake)

if(TENSORKEG_MPI OR TENSORKEG_TESTS)
  include(cmake/mpi.cmake)
endif()

if(TENSORKEG_PYTHON)
  add_subdirectory(python)
endif()

add_executable(keg_demo tools/demo.cpp)
target_link_libraries(keg_demo PRIVATE tensorkeg fmt::fmt)

if(TENSORKEG_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_test(NAME demo COMMAND keg_demo . ${PROJECT_SOURCE_DIR}/tests/golden/tvm/one.params)
endif()
