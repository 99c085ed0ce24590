benchmark: python-manual
optimizer: adamw
epsilon: [0.03, 0.01, 0.003]
mu_max: [0.8, 0.9]            # AdamW's beta 1
weight_decay: [0.01, 0.1]
tune: [epsilon, mu_max, weight_decay]
warmup: 50
epsilon_schedule: cosine
updates: 600
seeds: 2
metric: val_perplexity
