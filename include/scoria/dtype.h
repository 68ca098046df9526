#pragma once

namespace scoria {

// bf16 and f16 are storage types: arithmetic on them is done in f32. A boolean is stored as one byte.
enum class DType : unsigned char { f32, bf16, f16, i32, i64, boolean };

}  // namespace scoria
