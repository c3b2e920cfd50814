#pragma once

#include <sys/mman.h>

// Linux 5.14 added these. A build with older headers may well run on a newer kernel, and an older kernel
// refuses them with EINVAL.
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
