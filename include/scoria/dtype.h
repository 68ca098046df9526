#pragma once

namespace scoria {

// The floats but f32 are storage types: arithmetic on them is done in f32. A boolean is stored as one byte, and so are
// the Open Compute Project's e4m3 and e5m2.
enum class DType : unsigned char { f32, bf16, f16, i32, i64, boolean, e4m3, e5m2 };

}  // namespace scoria
