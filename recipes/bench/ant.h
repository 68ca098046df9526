#pragma once

// Brax's ant, stepped in generalized coordinates as MuJoCo does (Todorov et al., 2012; Todorov, 2014).
//
// A tick finds the acceleration a that minimizes  ½ aᵀMa − aᵀf + ½ Σ D min(Ja − r, 0)²,  where M is the mass matrix, f
// the motors' force less the bias, and the sum is over soft constraints, each with a reference acceleration r. Given
// which of those push, that is a linear system, so Newton's method needs only a few.
//
// A leg meets the others only in the torso's six degrees of freedom. So each has those and its own two, and a system is
// four blocks of 8 × 8 that overlap. All vectors are in the torso's frame, and tensors begin with [worlds, legs].

#include <scoria/workload.h>

#include <numbers>

namespace scoria::bench::ant {

// The place, a quaternion, and each leg's hip and ankle; then the speed in the world's frame, the spin and the joints'.
constexpr int kPlaces = 15, kNumbers = 29, kActions = 8;
constexpr double kTick = 0.01, kGravity = 9.81, kGear = 150, kDamping = 1, kArmature = 1;
constexpr double kPi = std::numbers::pi, kDensity = 5, kTorsoRadius = 0.25, kLegRadius = 0.08;
constexpr double kLink =
    0.2 * std::numbers::sqrt2;  // From the centre to a hip, and on to its knee. A shin has twice it.

inline Tensor part(Tensor x, int index) { return x.narrow(-1, index, 1); }
inline Tensor inner(Tensor a, Tensor b) { return (a * b).sum(-1, true); }

inline Tensor cross(Tensor a, Tensor b) {
  const auto term = [&](int i, int j) { return part(a, i) * part(b, j) - part(a, j) * part(b, i); };
  return cat({term(1, 2), term(2, 0), term(0, 1)}, -1);
}

// By quaternions [..., 4].
inline Tensor rotated(Tensor x, Tensor turn) {
  const Tensor axis = turn.narrow(-1, 1, 3), twice = 2 * cross(axis, x);
  return x + part(turn, 0) * twice + cross(axis, twice);
}

// A leg's three capsules, of which the first is fixed to the torso. Each is a cylinder and two half spheres.
struct Capsules {
  Tensor length = tensor({kLink, kLink, 2 * kLink}).view({3, 1});
  Tensor of_cylinder = kDensity * kPi * kLegRadius * kLegRadius * length;
  double of_ends = kDensity * 4 / 3 * kPi * kLegRadius * kLegRadius * kLegRadius;
  Tensor mass = of_cylinder + of_ends;
  Tensor along = (of_cylinder / 2 + 0.4 * of_ends) * kLegRadius * kLegRadius;
  Tensor across = of_cylinder * (kLegRadius * kLegRadius / 4 + square(length) / 12) +
                  of_ends * (0.4 * kLegRadius * kLegRadius + length * (length / 4 + 3 * kLegRadius / 8));
};

// Where the links are, and how each degree of freedom moves them.
struct Pose {
  Tensor directions, spans, ends;  // [links, 3]
  Tensor axes, drifts;             // [8, 3]: a unit of each moves a point p by drift + axis × p.

  // `angles` is [2].
  explicit Pose(Tensor angles) {
    const Tensor rest = kPi / 4 + kPi / 2 * arange(4).view({4, 1}), yaw = rest + part(angles, 0),
                 zero = zeros_like(yaw);
    const auto level = [&](Tensor angle) { return cat({cos(angle) + zero, sin(angle) + zero, zero}, -1); };
    const Tensor up = cat({zero, zero, zero + 1}, -1), out = level(yaw), hinge = level(yaw + kPi / 2);
    directions = stack({level(rest), out, out * cos(part(angles, 1)) - up * sin(part(angles, 1))}, 2);
    spans = directions * Capsules().length;
    ends = running_sums(spans);
    const Tensor units = eye(3) + zero.unsqueeze(2), none = zeros_like(units), joints = stack({up, hinge}, 2);
    axes = cat({none, units, joints}, 2);
    drifts = cat({units, none, cross(ends.narrow(2, 0, 2), joints)}, 2);
  }

  static Tensor running_sums(Tensor of_links) {
    const Tensor first = of_links.select(2, 0), second = first + of_links.select(2, 1);
    return stack({first, second, second + of_links.select(2, 2)}, 2);
  }
};

// A quadratic in a leg's eight accelerations, as the rows [8, 9] of its linear system.
inline Tensor system_of(Tensor matrix, Tensor force) { return cat({matrix, force.unsqueeze(3)}, 3); }

// One step of Gauss-Jordan. The matrices are positive definite, so any order of pivots is stable.
inline Tensor eliminated(Tensor rows, int pivot) {
  const Tensor own = rows.narrow(-2, pivot, 1), scaled = own / part(own, pivot);
  return where(arange(rows.size(-2)).unsqueeze(1) == pivot, scaled, rows - part(rows, pivot) * scaled);
}

// With their joints eliminated, the legs' systems add up to the torso's.
inline Tensor solved(Tensor rows) {
  rows = eliminated(eliminated(rows, 7), 6);
  Tensor shared = rows.narrow(2, 0, 6).sum(1, true);
  for (int pivot = 0; pivot < 6; ++pivot) shared = eliminated(shared, pivot);
  const Tensor torso = shared.select(3, 8), joints = rows.narrow(2, 6, 2);
  const Tensor own = joints.select(3, 8) - (joints.narrow(3, 0, 6) * torso.unsqueeze(2)).sum(3);
  return cat({torso.expand({torso.size(0), 4, 6}), own}, 2);
}

struct Dynamics {
  Tensor mass, bias;  // [8, 8] and [8]. The bias is the force that would keep all accelerations at zero.

  Dynamics(const Pose& pose, Tensor speeds, Tensor up) {
    const Capsules link;
    const Tensor moves = (arange(8) < 6 + arange(3).unsqueeze(1)).to(DType::f32).unsqueeze(2);  // [links, 8, 1]
    const Tensor centres = (pose.ends - pose.spans / 2).unsqueeze(3), turning = moves * pose.axes.unsqueeze(2);
    const Tensor shifting = moves * pose.drifts.unsqueeze(2) + cross(turning, centres);
    const auto momentum = [&](Tensor spin) {
      const Tensor direction = pose.directions.unsqueeze(3);
      return link.across.unsqueeze(2) * spin +
             (link.along - link.across).unsqueeze(2) * inner(direction, spin) * direction;
    };
    const auto by_freedom = [](Tensor x) { return x.transpose(2, 3).flatten(3); };
    const Tensor motions = by_freedom(cat({shifting, turning}, 4));
    const Tensor momenta = by_freedom(cat({link.mass.unsqueeze(2) * shifting, momentum(turning)}, 4));
    // Each leg counts a quarter of the torso's sphere.
    constexpr double kBall = kDensity / 3 * kPi * kTorsoRadius * kTorsoRadius * kTorsoRadius;
    const Tensor own =
        where(arange(8) < 3, kBall, where(arange(8) < 6, 0.4 * kBall * kTorsoRadius * kTorsoRadius, kArmature));
    mass = (motions.unsqueeze(3) * momenta.unsqueeze(2)).sum(4) + eye(8) * own;

    // Newton and Euler, outwards from the torso. A joint's axis turns with the link before it.
    const Tensor spins = (turning * speeds.unsqueeze(2).unsqueeze(4)).sum(3);
    const Tensor gains = Pose::running_sums(cross(cat({spins.narrow(2, 0, 1), spins.narrow(2, 0, 2)}, 2), spins));
    const Tensor over_link = cross(gains, pose.spans) + cross(spins, cross(spins, pose.spans));
    const Tensor pull = kGravity * up.unsqueeze(2),
                 forces = link.mass * (Pose::running_sums(over_link) - over_link / 2 + pull);
    const Tensor torques =
        momentum(gains.unsqueeze(3)).squeeze(3) + cross(spins, momentum(spins.unsqueeze(3)).squeeze(3));
    bias = (motions * cat({forces, torques}, 3).flatten(2).unsqueeze(2)).sum(3) +
           kBall * (pose.drifts * pull).sum(3) * (arange(8) < 3).to(DType::f32);
  }
};

// Six for a leg: the four edges of its foot's pyramid of friction, and its joints' nearer limits.
struct Constraints {
  Tensor jacobian, reference, stiffness;  // [6, 8], [6] and [6]

  // `world` has the world's axes as rows.
  Constraints(const Pose& pose, Tensor angles, Tensor speeds, Tensor height, Tensor world) {
    const Tensor up = world.select(2, 2), foot = pose.ends.select(2, 2),
                 clearance = height + inner(up, foot) - kLegRadius;
    const Tensor touch = (foot - up * (kLegRadius + clearance / 2)).unsqueeze(2), level = world.narrow(2, 0, 2);
    const Tensor edges = up.unsqueeze(2) + cat({level, -level}, 2), moved = pose.drifts + cross(pose.axes, touch);
    const Tensor off_middle = angles - kPi / 180 * tensor({0, 50}),
                 slack = kPi / 180 * tensor({30, 20}) - abs(off_middle);
    jacobian = cat(
        {(edges.unsqueeze(3) * moved.unsqueeze(2)).sum(4), -sign(off_middle).unsqueeze(3) * eye(8).narrow(0, 6, 2)}, 2);

    // MuJoCo's defaults: a critically damped spring of 20 ms, whose impedance rises from 0.9 to 0.95 over a millimetre.
    constexpr double kTime = 0.02, kMost = 0.95;
    const Tensor gaps = cat({clearance, clearance, clearance, clearance, slack}, 2),
                 depth = minimum(abs(gaps) / 1e-3, 1);
    const Tensor impedance = 0.9 + 0.05 * where(depth < 0.5, 2 * square(depth), 1 - 2 * square(1 - depth));
    reference = -(2 * along(speeds) + impedance * gaps / (kMost * kTime)) / (kMost * kTime);
    // Its estimate of JM⁻¹Jᵀ, made once with straight legs. A pyramid's edge has four times the shin's.
    constexpr double kOfEdge = 4 * 3.984413329, kOfHip = 0.982635956, kOfAnkle = 0.995102432;
    const Tensor mobility = tensor({kOfEdge, kOfEdge, kOfEdge, kOfEdge, kOfHip, kOfAnkle});
    stiffness = where(gaps < 0, impedance / ((1 - impedance) * mobility), 0);
  }

  Tensor along(Tensor x) const { return (jacobian * x.unsqueeze(2)).sum(3); }

  // Their part of the system, with those that push at the acceleration `guess`.
  Tensor at(Tensor guess) const {
    const Tensor weighed = where(along(guess) < reference, stiffness, 0).unsqueeze(3) * jacobian;
    return (weighed.unsqueeze(4) * system_of(jacobian, reference).unsqueeze(3)).sum(2);
  }
};

// `now` is [worlds, kNumbers], and `actions` go from -1 to 1.
inline Tensor tick(Tensor now, Tensor actions, int iterations) {
  const auto [place, turn, joints, speed, spin, rates] = now.unsqueeze(1).split({3, 4, 8, 3, 3, 8}, 2);
  const auto by_leg = [](Tensor x) { return x.view({-1, 4, 2}); };
  const Tensor back = turn * tensor({1, -1, -1, -1}), torso = cat({rotated(speed, back), spin}, 2);
  const Tensor speeds = cat({torso.expand({now.size(0), 4, 6}), by_leg(rates)}, 2),
               world = rotated(eye(3), back.unsqueeze(2));
  const Pose pose(by_leg(joints));
  const Dynamics body(pose, speeds, world.select(2, 2));
  const Constraints limits(pose, by_leg(joints), speeds, part(place, 2), world);

  const Tensor motors = cat({full({now.size(0), 4, 6}, 0.0), kGear * by_leg(actions) - kDamping * by_leg(rates)}, 2);
  const Tensor free = system_of(body.mass, motors - body.bias);
  Tensor gain = zeros_like(speeds);
  for (int i = 0; i < iterations; ++i) gain = solved(free + limits.at(gain));
  // The damping is integrated implicitly.
  const Tensor damped = body.mass + eye(8) * where(arange(8) < 6, 0, kTick * kDamping);
  gain = kTick * solved(system_of(damped, (body.mass * gain.unsqueeze(2)).sum(3)));

  const Tensor of_torso = gain.narrow(1, 0, 1), next_spin = spin + of_torso.narrow(2, 3, 3);
  const Tensor next_speed = speed + rotated(of_torso.narrow(2, 0, 3), turn),
               next_rates = rates + gain.narrow(2, 6, 2).view_as(rates);
  const Tensor size = maximum(norm(next_spin, 2, true), 1e-9), real = cos(kTick / 2 * size),
               axis = next_spin * sin(kTick / 2 * size) / size;
  const Tensor old_axis = turn.narrow(2, 1, 3);
  const Tensor next_turn = cat(
      {part(turn, 0) * real - inner(old_axis, axis), part(turn, 0) * axis + real * old_axis + cross(old_axis, axis)},
      2);
  return cat({place + kTick * next_speed, normalize(next_turn, 2), joints + kTick * next_rates, next_speed, next_spin,
              next_rates},
             2)
      .squeeze(1);
}

// Standing, and disturbed by `uniform` [worlds, kPlaces] and `normal` for the rest.
inline Tensor start(Tensor uniform, Tensor normal) {
  const Tensor places = tensor({0, 0, 0.55, 1, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 1}) + 0.2 * uniform - 0.1;
  return cat({places.narrow(1, 0, 3), normalize(places.narrow(1, 3, 4), 1), places.narrow(1, 7, 8), 0.1 * normal}, 1);
}

}  // namespace scoria::bench::ant
