include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkeg)
install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS tensorkeg EXPORT tensorkeg-targets)
install(EXPORT tensorkeg-targets NAMESPACE tensorkeg:: DESTINATION ${package_dir})
if(TENSORKEG_SHARED)
  install(TARGETS tensorkeg_shared EXPORT tensorkeg-shared-targets)
  install(EXPORT tensorkeg-shared-targets NAMESPACE tensorkeg:: DESTINATION ${package_dir})
endif()
write_basic_package_version_file(tensorkeg-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensorkeg-config.cmake cmake/dependencies.cmake cmake/mpi.cmake
              ${PROJECT_BINARY_DIR}/tensorkeg-config-version.cmake DESTINATION ${package_dir})

# Its paths are relative, since the prefix can be chosen at the time of installing.
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH include_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/tensorkeg.pc.in tensorkeg.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorkeg.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
