#pragma once

// NVIDIA GPUs before sm_80, whose matrix units have no bf16.

#include "ptx.h"
#include "unit.h"
