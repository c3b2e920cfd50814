add_library(fuzz_targets OBJECT codecs.cpp files.cpp replies.cpp serial.cpp)
target_link_libraries(fuzz_targets PUBLIC test_support)
tensorkeg_compile_by_folder(fuzz_targets)
target_link_libraries(fuzz_test PRIVATE fuzz_targets)

# Only the preset "fuzz" can link it.
add_executable(fuzzer EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  # RapidJSON 1.1 adds to a null pointer when it first grows a stack.
  set(json io/json.cpp formats/safetensors/write.cpp)
  list(TRANSFORM json PREPEND ${PROJECT_SOURCE_DIR}/src/)
  set_source_files_properties(${json} TARGET_DIRECTORY tensorkeg
    PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
