#pragma once

// NVIDIA GPUs before sm_80, whose matrix units have no bf16.

#include "common/unit.h"
#include "nvidia/ptx.h"
