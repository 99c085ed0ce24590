benchmark: sequence-maximum
optimizer: adamw
epsilon: [0.003, 0.01, 0.03, 0.1]
epsilon_schedule: cosine
clip_norm: 1
epochs: 10
seeds: 2
