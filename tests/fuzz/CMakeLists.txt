add_library(fuzz_targets OBJECT codecs.cpp files.cpp serial.cpp)
target_link_libraries(fuzz_targets PUBLIC test_support)
target_link_libraries(fuzz_test PRIVATE fuzz_targets)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(fuzzer main.cpp)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
