# The libraries that tensorkeg links. Installed too, since users of the static library link them as well.
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(tensorkeg_native REQUIRED IMPORTED_TARGET libisal libzstd)
set(TENSORKEG_DEPENDENCIES Threads::Threads fmt::fmt PkgConfig::tensorkeg_native)
