# NAG, AdamW, Lion and Muon on char-gpt, each with a tuned learning rate, under warmup-stable-decay.
name: modern-optimizers
benchmark: char-gpt
optimizer:
  - {name: nag, mu_max: 0.9, momentum_schedule: constant, epsilon: [0.25, 0.5, 1, 2]}
  - {name: adamw, mu_max: 0.9, epsilon: [0.0025, 0.005, 0.01, 0.02]}
  - {name: lion, mu_max: 0.9, epsilon: [0.00075, 0.0015, 0.003, 0.006]}
  - {name: muon, mu_max: 0.95, adam_lr: 0.01, epsilon: [0.005, 0.01, 0.02, 0.04]}
epsilon_schedule: {name: wsd, decay: 0.2}
warmup: 50
clip_norm: 1
weight_decay: 0
updates: 700
seeds: 3
