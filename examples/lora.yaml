benchmark: lora
optimizer: adamw
epsilon: [0.001, 0.003, 0.01, 0.03]
updates: 32
eval_every: 8
eval_cases: 8
