#pragma once

// All that a GPU kernel may call. A family's header comes before it.

#include "common/attention.h"
#include "common/attention_backward.h"
#include "common/attention_query_gradient.h"
#include "common/checks.h"
#include "common/depthwise.h"
#include "common/index_copy.h"
#include "common/matmul.h"
#include "common/plain_attention.h"
#include "common/plain_convolution.h"
#include "common/scan.h"
#include "common/scatter_add.h"
#include "common/scatter_merged.h"
#include "common/transposition.h"
