#pragma once

#include "support.hpp"

// Each adds one file's classes and functions to tensorkeg._native. _native.pyi lists them.
namespace keg::python {

void bind_stores(nb::module_& module);
void bind_io(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_storages(nb::module_& module);
void bind_reading(nb::module_& module);
void bind_restoring(nb::module_& module);
void bind_exit(nb::module_& module);
void bind_writing(nb::module_& module);
void bind_background(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_follower(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_sharded(nb::module_& module);

}  // namespace keg::python
