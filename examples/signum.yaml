benchmark: char-gpt
optimizer:
  - {name: signum, epsilon: [0.001, 0.003, 0.01]}
  - {name: adamw, epsilon: [0.005, 0.015, 0.05]}
mu_max: 0.9
epsilon_schedule: {name: wsd, decay: 0.2}
warmup: 30
updates: 300
seeds: 3
