# Graph networks and reinforcement learning.
