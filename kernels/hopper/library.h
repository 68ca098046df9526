#pragma once

// All that a kernel for sm_90 may call.

#include "common/library.h"
#include "hopper/attention.h"
#include "hopper/attention_backward.h"
#include "hopper/matmul.h"
