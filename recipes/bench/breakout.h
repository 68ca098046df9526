#pragma once

// A game like Breakout, on a court of 84 × 84 whose y grows downwards. Tensors begin with [worlds].

#include <scoria/workload.h>

namespace scoria::bench::breakout {

constexpr int kCourt = 84, kRows = 6, kColumns = 14, kBricks = kRows * kColumns, kActions = 4;
// The paddle's x, the ball's x and y and their speeds; then 1 for each brick that is gone.
constexpr int kMoving = 5, kNumbers = kMoving + kBricks;
constexpr double kWallTop = 18, kBrickHeight = 3, kBrickWidth = 6, kPaddleTop = 76, kPaddleWidth = 14, kBall = 2;
constexpr double kPaddleSpeed = 1.5, kBallSpeed = 1.25;

struct Frame {
  Tensor numbers, reward, is_lost;
};

// A new ball, below the bricks. `draws` is uniform, [worlds, 2].
inline Tensor served(Tensor numbers, Tensor draws) {
  const auto [place, slant] = draws.halves(1);
  const Tensor one = ones_like(place);
  return cat({kCourt / 2.0 * one, kCourt * (0.25 + place / 2), 40 * one, 2 * slant - 1, kBallSpeed * one,
              numbers.narrow(1, kMoving, kBricks)},
             1);
}

// The actions are to wait, to fire, which does nothing, and to move right or left.
inline Frame next_frame(Tensor numbers, Tensor action) {
  auto [paddle, x, y, across, down, gone] = numbers.split({1, 1, 1, 1, 1, kBricks}, 1);
  paddle = clamp(paddle + kPaddleSpeed * where(action == 2, 1.0, where(action == 3, -1.0, 0.0)), kPaddleWidth / 2,
                 kCourt - kPaddleWidth / 2);
  const Tensor next_x = clamp(x + across, 1, kCourt - 1), next_y = y + down;
  // Above or below the wall, this is no brick's number.
  const Tensor brick = floor((next_y - kWallTop) / kBrickHeight) * kColumns + floor(next_x / kBrickWidth);
  const Tensor hit = where(arange(kBricks) == brick, 1 - gone, 0), reward = hit.sum(1, true);
  const Tensor offset = (next_x - paddle) / (kPaddleWidth / 2 + kBall / 2);
  const Tensor is_returned = (y < kPaddleTop) & (next_y >= kPaddleTop) & (abs(offset) <= 1);
  across = where(is_returned, kBallSpeed * offset, where(next_x == x + across, across, -across));
  down = where(is_returned | (reward > 0) | (next_y < 1), -down, down);
  gone += hit;
  // A ball that turns stays outside what it hit, and a wall that is gone is built again.
  return {cat({paddle, next_x, where(down * (next_y - y) > 0, next_y, y), across, down,
               where(gone.sum(1, true) == kBricks, 0, gone)},
              1),
          reward, next_y > kCourt};
}

// Grey levels from 0 to 1, [worlds, side, side]. A pixel has the share of it that a shape covers.
inline Tensor drawn(Tensor numbers, int side) {
  const double pixel = static_cast<double>(kCourt) / side;
  const Tensor middles = (arange(side) + 0.5) * pixel;
  const auto covered = [&](Tensor middle, double size) {
    return relu(minimum(middles + pixel / 2, middle + size / 2) - maximum(middles - pixel / 2, middle - size / 2)) /
           pixel;
  };
  const auto box = [&](Tensor x, Tensor y, double width) {
    return covered(y, kBall).unsqueeze(2) * covered(x, width).unsqueeze(1);
  };
  const Tensor paddle = numbers.narrow(1, 0, 1), row = floor((middles - kWallTop) / kBrickHeight).unsqueeze(1);
  const Tensor bricks = (row * kColumns + floor(middles / kBrickWidth)).to(DType::i32).flatten();
  const Tensor wall = (1 - numbers.narrow(1, kMoving, kBricks)).index_select(1, bricks).unflatten(1, {side, side});
  return maximum(wall * (0.4 + 0.03 * row), box(paddle, full_like(paddle, kPaddleTop + 1), kPaddleWidth) +
                                                box(numbers.narrow(1, 1, 1), numbers.narrow(1, 2, 1), kBall));
}

}  // namespace scoria::bench::breakout
