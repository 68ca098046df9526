#pragma once

// How every GPU kernel is called. Operands and constants lie in a table in device memory, with a line for each of the
// equal operations that share the launch.

#include "common/vectors.h"

// Workgroup g of the launch does the work of number first + g * step. That lets a check run a sample of a launch.
#define KERNEL_PARAMETERS (char* arena, const long* __restrict table, unsigned first, unsigned step)
// A last argument may name a function that puts the numbers in another order.
#define CALL(groups, entries, ...) Call::of<groups, entries>(arena, table, __VA_ARGS__(first + group_index() * step))

struct Call {
  char* arena;
  const long* __restrict entries;
  unsigned group;  // Within its operation.

  template <unsigned Groups, int Entries>
  static INLINE Call of(char* arena, const long* table, unsigned number) {
    return {arena, table + number / Groups * Entries, number % Groups};
  }
  template <class T>
  INLINE T* operand(int entry) const {
    return reinterpret_cast<T*>(arena + entries[entry]);
  }
  INLINE int constant(int entry) const { return static_cast<int>(entries[entry]); }
  INLINE float real(int entry) const { return __builtin_bit_cast(float, constant(entry)); }
};
