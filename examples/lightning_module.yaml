benchmark: {name: denoiser, code_size: [4, 16]}
optimizer: adamw
epsilon: [0.001, 0.003, 0.01, 0.03]
epochs: 30
seeds: 2
