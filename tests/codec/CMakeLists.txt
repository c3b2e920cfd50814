add_executable(compare_kernels compare_kernels.cpp)
target_include_directories(compare_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(compare_kernels PRIVATE tensorkeg)
add_test(NAME compare_kernels COMMAND compare_kernels)

# The same program, built for ARM and run under QEMU. A test builds it, so only testing needs the compiler.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  set(codec ${PROJECT_SOURCE_DIR}/src/codec)
  file(GLOB headers ${codec}/*.hpp ${codec}/kernels/*.hpp samples.hpp)
  set(sources ${CMAKE_CURRENT_SOURCE_DIR}/compare_kernels.cpp ${codec}/floats.cpp ${codec}/plan.cpp
    ${codec}/marks.cpp ${codec}/overwrite.cpp ${codec}/steps.cpp ${PROJECT_SOURCE_DIR}/src/core/once.cpp
    ${codec}/plane.cpp ${codec}/kernels/kernels.cpp ${codec}/kernels/neon.cpp ${codec}/kernels/scalar.cpp)
  add_custom_command(OUTPUT compare_kernels_arm DEPENDS ${sources} ${headers}
    COMMAND aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -static -I${PROJECT_SOURCE_DIR}/include
            -I${PROJECT_SOURCE_DIR}/src ${sources} -o compare_kernels_arm)
  add_custom_target(cross_compile_arm DEPENDS compare_kernels_arm)
  add_test(NAME cross_compile_arm COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} -t cross_compile_arm)
  add_test(NAME compare_kernels_arm COMMAND qemu-aarch64 ./compare_kernels_arm neon)
  set_tests_properties(cross_compile_arm PROPERTIES FIXTURES_SETUP arm)
  set_tests_properties(compare_kernels_arm PROPERTIES FIXTURES_REQUIRED arm)
endif()
