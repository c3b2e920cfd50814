find_package(CLI11 REQUIRED)

# The command is a library with one entry, keg::cli::run, so that other programs can carry it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(keg_cli STATIC ${sources})
set_target_properties(keg_cli PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(keg_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(keg_cli PRIVATE tensorkeg CLI11::CLI11 fmt::fmt Threads::Threads)
set_source_files_properties(arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSORKEG_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)  # Parsing runs once, and CLI11 is slow to optimise.
set_source_files_properties(elements.cpp summary.cpp difference.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-trapping-math")  # GCC needs both to vectorise them.
tensorkeg_compile_by_folder(keg_cli)

add_executable(keg main.cpp)
set_target_properties(keg PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(keg PRIVATE keg_cli)
install(TARGETS keg)
