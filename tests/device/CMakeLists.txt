# device_test runs on a simulated device. With the CUDA back end, it also runs on a mock libcuda and on GPUs.
target_sources(device_test PRIVATE fixture.cpp late_rig.cpp)
if(NOT has_cuda)
  return()
endif()

target_sources(device_test PRIVATE cuda_rig.cpp)
set_property(SOURCE cuda_rig.cpp TARGET_DIRECTORY device_test PROPERTY COMPILE_OPTIONS ${cuda_options})
set_property(SOURCE fixture.cpp TARGET_DIRECTORY device_test PROPERTY COMPILE_DEFINITIONS TENSORKEG_CUDA)

add_library(mock_cuda SHARED mock/driver.cpp)
target_include_directories(mock_cuda PRIVATE ..)
target_compile_options(mock_cuda PRIVATE ${cuda_options})
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY mock)
add_dependencies(device_test mock_cuda)

add_test(NAME device_mock_cuda COMMAND device_test --gtest_brief=1 --gtest_filter=-NoGpu.*)
set_tests_properties(device_mock_cuda PROPERTIES ENVIRONMENT_MODIFICATION
  "KEG_TEST_DEVICE=set:mock;LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/mock")

add_test(NAME device_gpu COMMAND device_test --gtest_filter=-NoGpu.*)
set_tests_properties(device_gpu PROPERTIES ENVIRONMENT KEG_TEST_DEVICE=gpu SKIP_REGULAR_EXPRESSION "no GPU: ")

if(TENSORKEG_PYTHON)
  add_library(mock_runtime MODULE mock/runtime.cpp)
  target_compile_options(mock_runtime PRIVATE ${cuda_options})
  target_link_libraries(mock_runtime PRIVATE mock_cuda)
  set_target_properties(mock_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY mock)
endif()
