#pragma once

// AMD GPUs with no matrix unit that the kernels know, such as gfx1030.

#include "amd/amd.h"
#include "common/unit.h"
