add_library(fuzz_targets OBJECT codecs.cpp files.cpp serial.cpp)
target_link_libraries(fuzz_targets PUBLIC test_support)
target_link_libraries(fuzz_test PRIVATE fuzz_targets)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(fuzzer main.cpp)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

  # RapidJSON 1.1 adds to a null pointer when it first grows a stack.
  set(json json.cpp safetensors/write.cpp)
  list(TRANSFORM json PREPEND ${PROJECT_SOURCE_DIR}/src/formats/)
  set_source_files_properties(${json} TARGET_DIRECTORY tensorkeg
    PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
