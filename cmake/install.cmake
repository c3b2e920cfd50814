include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkeg)
install(TARGETS tensorkeg EXPORT tensorkeg-targets)
install(DIRECTORY include/tensorkeg TYPE INCLUDE)
install(EXPORT tensorkeg-targets NAMESPACE tensorkeg:: DESTINATION ${package_dir})
write_basic_package_version_file(tensorkeg-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tensorkeg-config.cmake cmake/dependencies.cmake cmake/mpi.cmake
              ${PROJECT_BINARY_DIR}/tensorkeg-config-version.cmake DESTINATION ${package_dir})
