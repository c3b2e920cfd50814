#pragma once

// Saving and loading. The other parts of the library each have a header of their own.
#include "tensorkeg/archive.hpp"
#include "tensorkeg/background.hpp"
#include "tensorkeg/cast.hpp"
#include "tensorkeg/checkpoints.hpp"
#include "tensorkeg/follower.hpp"
#include "tensorkeg/memory.hpp"
#include "tensorkeg/typed.hpp"
#include "tensorkeg/writer.hpp"
