benchmark: resnet
optimizer: adamw
epsilon: [0.0001, 0.0003, 0.001, 0.003]
epsilon_schedule: cosine
updates: 60
eval_every: 10
eval_cases: 32
metric: val_accuracy
