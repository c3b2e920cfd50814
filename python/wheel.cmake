# What a wheel holds beside the Python source: the extension and the keg program. They load their libraries
# from where the build found them, until tools/dist has auditwheel copy those in.
set_target_properties(_native keg PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# Instances of the standard templates would otherwise be exported, and bound to those of another libstdc++.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

install(TARGETS _native DESTINATION tensorkeg COMPONENT wheel)
install(TARGETS keg DESTINATION tensorkeg/bin COMPONENT wheel)
install(PROGRAMS scripts/keg DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
