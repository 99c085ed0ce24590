# Deng et al.'s ReLU network at full size, for 10 of its 60 epochs.
name: deng-mlp-short
benchmark: mnist-mlp
epochs: 10
seeds: 3
eval_every: 117
eval_at: [50]
eval_cases: 2000
