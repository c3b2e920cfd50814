# The C interface, from C99 and through the shared library.
enable_language(C)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(capi_test ${sources})
set_target_properties(capi_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
# The sanitizers' flags are among those for C++.
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS_${build_type}}")
target_compile_options(capi_test PRIVATE ${flags} -Wall -Wextra -pedantic-errors)
target_compile_definitions(capi_test PRIVATE _XOPEN_SOURCE=700 GOLDEN_DIR="${PROJECT_SOURCE_DIR}/tests/golden")
target_link_libraries(capi_test PRIVATE tensorkeg::shared)
add_test(NAME capi_test COMMAND capi_test)
