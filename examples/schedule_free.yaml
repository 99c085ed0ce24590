benchmark: char-gpt
optimizer: schedule-free
mu_max: [0.9, 0.95]
epsilon: [0.01, 0.03, 0.1]
epsilon_schedule: constant
warmup: 0                     # the optimizer has its own
updates: 300
seeds: 2
