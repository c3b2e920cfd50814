# What a wheel holds beside the Python source: the extension, the keg program, and the libraries they load.

# RPATH, unlike RUNPATH, also serves the libraries' own dependencies.
foreach(target _native keg)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/libs)
set_target_properties(keg PROPERTIES INSTALL_RPATH $ORIGIN/../libs)

install(TARGETS _native DESTINATION tensorkeg COMPONENT wheel)
install(TARGETS keg DESTINATION tensorkeg/bin COMPONENT wheel)
install(PROGRAMS scripts/keg DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)

# Those left out are the ones that a manylinux wheel may expect of a system. A wheel holds no links, so each
# library is copied under the name by which it is loaded.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES
    MODULES $<TARGET_FILE:_native> EXECUTABLES $<TARGET_FILE:keg> RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|rt|stdc\\+\\+|z)\\.so")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} contents)
    file(INSTALL ${contents} DESTINATION ${CMAKE_INSTALL_PREFIX}/tensorkeg/libs RENAME ${name})
  endforeach()
]] COMPONENT wheel)
