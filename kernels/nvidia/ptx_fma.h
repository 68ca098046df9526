#pragma once

// NVIDIA GPUs before sm_80, whose matrix units have no bf16.

#include "nvidia/ptx.h"
// This needs the wave that the one above describes.
#include "common/unit.h"
