#pragma once

// The definitions, against which the other convolutions are checked. They share no index arithmetic with those.

#include "common/convolution.h"
#include "common/teams.h"

// As engine/graph/convolution_shape.h has them.
struct Window {
  int extent, taps, stride, padding;

  constexpr int positions() const { return (extent + 2 * padding - taps) / stride + 1; }
  // The position of x that one of y reads, and the other way round. Negative if there is none.
  constexpr int read_by(int position, int tap) const {
    const int read = position * stride - padding + tap;
    return read < extent ? read : -1;
  }
  constexpr int reader_of(int read, int tap) const {
    const int scaled = read + padding - tap;
    return scaled >= 0 && scaled % stride == 0 && scaled / stride < positions() ? scaled / stride : -1;
  }
};

struct Convolution {
  long batch, channels, outputs, groups;
  Window down, across;

  constexpr long x_pixel(long image, int row, int column) const {
    return (image * down.extent + row) * across.extent + column;
  }
  constexpr long y_pixel(long image, int row, int column) const {
    return (image * down.positions() + row) * across.positions() + column;
  }
};

template <class T, class Out, Convolution C, int Threads>
INLINE void plain_convolution(const Call& call) {
  constexpr long kChannels = C.channels / C.groups, kTaps = C.down.taps * C.across.taps;
  for_own_number<C.y_pixel(C.batch, 0, 0) * C.outputs, Threads>(call, [&](long element) INLINED {
    const long output = element % C.outputs, pixel = element / C.outputs, line = pixel / C.across.positions();
    F<1> sum = 0;
    _Pragma("nounroll") for (int tap = 0; tap < kTaps; ++tap) {
      const int row = C.down.read_by(line % C.down.positions(), tap / C.across.taps);
      const int column = C.across.read_by(pixel % C.across.positions(), tap % C.across.taps);
      if (row < 0 || column < 0) continue;
      T* x = call.operand<T>(0) + C.x_pixel(line / C.down.positions(), row, column) * C.channels +
             output / (C.outputs / C.groups) * kChannels;
      T* weight = call.operand<T>(1) + output * kChannels * kTaps + tap;
      _Pragma("nounroll") for (long c = 0; c < kChannels; ++c) sum += load<1>(x + c) * load<1>(weight + c * kTaps);
    }
    store(call.operand<Out>(2) + element, rounded<Out>(sum));
  });
}

template <class T, class Out, Convolution C, int Threads>
INLINE void plain_input_gradient(const Call& call) {
  constexpr long kChannels = C.channels / C.groups, kOutputs = C.outputs / C.groups;
  constexpr long kTaps = C.down.taps * C.across.taps;
  for_own_number<C.x_pixel(C.batch, 0, 0) * C.channels, Threads>(call, [&](long element) INLINED {
    const long channel = element % C.channels, pixel = element / C.channels, line = pixel / C.across.extent;
    const long first_output = channel / kChannels * kOutputs;
    F<1> sum = 0;
    _Pragma("nounroll") for (int tap = 0; tap < kTaps; ++tap) {
      const int row = C.down.reader_of(line % C.down.extent, tap / C.across.taps);
      const int column = C.across.reader_of(pixel % C.across.extent, tap % C.across.taps);
      if (row < 0 || column < 0) continue;
      T* d_y = call.operand<T>(0) + C.y_pixel(line / C.down.extent, row, column) * C.outputs + first_output;
      T* weight = call.operand<T>(1) + (first_output * kChannels + channel % kChannels) * kTaps + tap;
      _Pragma("nounroll") for (long o = 0; o < kOutputs; ++o) {
        sum += load<1>(d_y + o) * load<1>(weight + o * kChannels * kTaps);
      }
    }
    store(call.operand<Out>(2) + element, rounded<Out>(sum));
  });
}

// A team of threads shares each sum, since one alone could take seconds over it.
template <class T, Convolution C, bool Accumulate, int Team, int Threads>
INLINE void plain_weight_gradient(const Call& call) {
  constexpr long kChannels = C.channels / C.groups, kTaps = C.down.taps * C.across.taps;
  const long element = (long{call.group} * Threads + thread_index()) / Team;
  const bool exists = element < C.outputs * kChannels * kTaps;
  const int tap = element % kTaps;
  const long output = element / kTaps / kChannels;
  const long channel = output / (C.outputs / C.groups) * kChannels + element / kTaps % kChannels;
  Sum<float, 1> sum;
  _Pragma("nounroll") for (int pixel = thread_index() % Team; exists && pixel < C.y_pixel(C.batch, 0, 0);
                           pixel += Team) {
    const int line = pixel / C.across.positions();
    const int row = C.down.read_by(line % C.down.positions(), tap / C.across.taps);
    const int column = C.across.read_by(pixel % C.across.positions(), tap % C.across.taps);
    if (row < 0 || column < 0) continue;
    sum.add(load<1>(call.operand<T>(0) + pixel * C.outputs + output) *
            load<1>(call.operand<T>(1) + C.x_pixel(line / C.down.positions(), row, column) * C.channels + channel));
  }
  share_in_team<Team>(sum);
  if (!exists || thread_index() % Team != 0) return;
  float& result = call.operand<float>(2)[element];
  result = Accumulate ? result + sum.value[0] : sum.value[0];
}
