#pragma once

#include "tensorkeg/toolchain.hpp"

// <algorithm> without std::ranges, which would take a twentieth of the time to compile a plugin.
#if __has_include(<bits/stl_algo.h>)
#include <bits/stl_algo.h>
#else
#include <algorithm>
#endif
