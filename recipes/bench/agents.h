#pragma once

// What the reinforcement learners share.

#include <scoria/workload.h>

namespace scoria::bench {

// Of one step of many worlds. Each is [worlds, ...].
struct Transition {
  Tensor after, reward, is_over;
};

// Keeps each world's time and return, in tensors of that shape.
struct Episodes {
  Scope s;
  Shape shape;
  int longest;

  Tensor age() const { return cache(s / "age", shape); }

  // Reports the mean return of each world's last episode. Gives the ends, with those by the time limit.
  Tensor advance(Tensor reward, Tensor has_ended) const {
    const Tensor so_far = cache(s / "so_far", shape), last = cache(s / "last_return", shape);
    const Tensor is_over = has_ended | (age() + 1 >= longest);
    assign(age(), where(is_over, 0, age() + 1));
    assign(so_far, where(is_over, 0, so_far + reward));
    report("return", assign(last, where(is_over, so_far + reward, last)).mean());
    return is_over;
  }
};

// Worlds that begin again, from small random numbers, when an episode ends. Their numbers are also what the agent sees.
struct Worlds {
  Scope s;
  int64_t count;
  int numbers, longest;

  Tensor now() const { return state(s / "numbers", {count, numbers}, uniform(-0.05, 0.05)); }

  // Gives the transition with the time limit in it.
  Transition advance(Transition step) const {
    step.is_over = Episodes{s, {count, 1}, longest}.advance(step.reward, step.is_over);
    assign(now(), where(step.is_over, 0.1 * rand(s, {count, numbers}) - 0.05, step.after));
    return step;
  }
};

inline Tensor column(Tensor x, int index) { return x.narrow(1, index, 1); }

// Generalized advantage estimation (Schulman et al., 2016). All are [episodes, times], but `last_value` has one time.
// `goes_on` is the discount, or zero where an episode ends.
inline Tensor advantages_of(Tensor rewards, Tensor values, Tensor last_value, Tensor goes_on, double lambda) {
  const int64_t times = rewards.size(1);
  const Tensor surprises = rewards + goes_on * cat({values, last_value}, 1).narrow(1, 1, times) - values;
  return linear_scan(goes_on * lambda, surprises, 1, /*reverse=*/true);
}

// PPO's loss of the policy (Schulman et al., 2017), with standardized advantages.
inline Tensor clipped_loss(Tensor log_ratio, Tensor advantage, double clip) {
  const Tensor centered = advantage - advantage.mean(), gain = centered * rsqrt(square(centered).mean() + 1e-8);
  const Tensor ratio = exp(log_ratio);
  return -minimum(ratio * gain, clamp(ratio, 1 - clip, 1 + clip) * gain).mean();
}

// A batch that was drawn under the old policy and values. The values' change is clipped too.
struct Experience {
  Tensor log_probability, value, advantage;
  double clip = 0.2;

  Tensor loss(Tensor new_log_probability, Tensor new_value, double value_weight) const {
    const Tensor target = value + advantage, held_value = value + clamp(new_value - value, -clip, clip);
    return value_weight / 2 * maximum(square(new_value - target), square(held_value - target)).mean() +
           clipped_loss(new_log_probability - log_probability, advantage, clip);
  }
};

}  // namespace scoria::bench
