#pragma once

// AMD GPUs with no matrix unit that the kernels know, such as gfx1030.

#include "amd.h"
#include "unit.h"
