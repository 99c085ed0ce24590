benchmark: char-gpt
optimizer: {name: soap, precondition_frequency: [10, 40]}
mu_max: 0.95
epsilon: [0.005, 0.015, 0.05]
epsilon_schedule: {name: wsd, decay: 0.2}
warmup: 30
updates: 300
seeds: 2
