find_package(GTest REQUIRED)

# Tests are not optimised, which halves their build time. The library under them is.
add_compile_options(-O0)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC tensorkeg ${TENSORKEG_DEPENDENCIES} GTest::gtest)
target_compile_definitions(test_support PRIVATE GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
tensorkeg_compile_by_folder(test_support)

# One program for each folder of *_test.cpp files: tests/formats/keg/ becomes formats_keg_test.
file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
if(NOT TENSORKEG_TESTS)
  list(FILTER tests INCLUDE REGEX ^device/)
endif()
foreach(test IN LISTS tests)
  get_filename_component(folder ${test} DIRECTORY)
  string(REPLACE / _ program ${folder}_test)
  if(NOT TARGET ${program})
    add_executable(${program})
    target_link_libraries(${program} PRIVATE test_support GTest::gtest_main)
    add_test(NAME ${program} COMMAND ${program} --gtest_brief=1)
  endif()
  target_sources(${program} PRIVATE ${test})
  tensorkeg_compile_by_folder(${program})
endforeach()

add_subdirectory(device)
if(NOT TENSORKEG_TESTS)
  return()
endif()

add_test(NAME serial_compile
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/serial/compile.cmake)

add_subdirectory(capi)
add_subdirectory(codec)
add_subdirectory(fuzz)
add_subdirectory(mpi)
add_subdirectory(runtimes)
