#pragma once

// Every header leads here before it uses anything new.
#if __cplusplus < 202002L
#error "tensorkeg needs C++20: compile with -std=c++20 or later"
// A compiler carries on after #error, and stops at a missing file.
#include <compilation stops here>
#endif
