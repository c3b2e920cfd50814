#include "module.hpp"

#include "errors.hpp"
#include "tensorkeg/limits.hpp"

NB_MODULE(_native, module) {
  using namespace keg::python;
  // An object that a user's program still holds at exit is no leak.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = TENSORKEG_VERSION;
  const keg::Limits limits;
  module.attr("default_limits") = nb::make_tuple(limits.max_depth, limits.max_entries,
                                                 limits.max_header_bytes, limits.max_inflated_bytes);
  bind_stores(module);
  bind_io(module);
  bind_tensor(module);
  bind_storages(module);
  bind_reading(module);
  bind_restoring(module);
  bind_exit(module);
  bind_writing(module);
  bind_background(module);
  bind_checkpoints(module);
  bind_follower(module);
  bind_messages(module);
  bind_sharded(module);
}
