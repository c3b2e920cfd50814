# The shared library, from the static one's objects. Its soname goes with the C interface, and changes only if
# something there does.
add_library(tensorkeg_shared SHARED $<TARGET_OBJECTS:tensorkeg>)
add_library(tensorkeg::shared ALIAS tensorkeg_shared)
configure_file(${CMAKE_CURRENT_LIST_DIR}/symbols.map.in symbols.map @ONLY)
set_target_properties(tensorkeg_shared PROPERTIES
  OUTPUT_NAME tensorkeg EXPORT_NAME shared SOVERSION 1 VERSION 1.${PROJECT_VERSION}
  LINK_DEPENDS ${PROJECT_BINARY_DIR}/symbols.map)
target_compile_features(tensorkeg_shared PUBLIC cxx_std_20)
target_include_directories(tensorkeg_shared
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tensorkeg_shared PRIVATE ${TENSORKEG_DEPENDENCIES} ${CMAKE_DL_LIBS})
# nodelete: its handlers for fork and its threads' destructors outlive a dlclose.
target_link_options(tensorkeg_shared PRIVATE
  LINKER:--version-script=${PROJECT_BINARY_DIR}/symbols.map LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
