benchmark: photos
optimizer: adamw
epsilon: [0.0003, 0.001, 0.003, 0.01]
mu_max: [0.8, 0.9]
weight_decay: [0, 0.1]
updates: 60
eval_every: 20
eval_cases: 32
