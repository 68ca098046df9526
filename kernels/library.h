#pragma once

// All that a GPU kernel may call. A family's header comes before it.

#include "attention.h"
#include "attention_backward.h"
#include "checks.h"
#include "depthwise.h"
#include "matmul.h"
#include "plain_attention.h"
#include "plain_convolution.h"
#include "scatter_add.h"
#include "scatter_merged.h"
