#pragma once

// What the reinforcement learners share.

#include <scoria/workload.h>

namespace scoria::bench {

// Of one step of many worlds. Each is [worlds, ...].
struct Transition {
  Tensor after, reward, is_over;
};

// Worlds that begin again, from small random numbers, when an episode ends. Their numbers are also what the agent sees.
struct Worlds {
  Scope s;
  int64_t count;
  int numbers, longest;

  Tensor now() const { return state(s / "numbers", {count, numbers}, uniform(-0.05, 0.05)); }

  // Reports the mean return of each world's last episode. Gives the transition with the time limit in it.
  Transition advance(Transition step) const {
    const Tensor age = state(s / "age", {count, 1}), so_far = state(s / "so_far", {count, 1});
    const Tensor last = state(s / "last_return", {count, 1});
    step.is_over = step.is_over | (age + 1 >= longest);
    assign(now(), where(step.is_over, 0.1 * rand(s, {count, numbers}) - 0.05, step.after));
    assign(age, where(step.is_over, 0, age + 1));
    assign(so_far, where(step.is_over, 0, so_far + step.reward));
    report("return", assign(last, where(step.is_over, so_far + step.reward, last)).mean());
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

// PPO's loss (Schulman et al., 2017), for a batch that was drawn under the old policy and values.
struct Experience {
  Tensor log_probability, value, advantage;

  Tensor loss(Tensor new_log_probability, Tensor new_value, double value_weight) const {
    constexpr double kClip = 0.2;
    const Tensor centered = advantage - advantage.mean(), gain = centered * rsqrt(square(centered).mean() + 1e-8);
    const Tensor ratio = exp(new_log_probability - log_probability), target = value + advantage;
    const Tensor held_value = value + clamp(new_value - value, -kClip, kClip);
    return value_weight / 2 * maximum(square(new_value - target), square(held_value - target)).mean() -
           minimum(ratio * gain, clamp(ratio, 1 - kClip, 1 + kClip) * gain).mean();
  }
};

}  // namespace scoria::bench
