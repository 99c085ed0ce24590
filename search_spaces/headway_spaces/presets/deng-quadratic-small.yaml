# The noisy quadratic at a tenth of the length and ten times the learning rate.
name: deng-quadratic-small
benchmark: {name: quadratic, eigenvalues: [0.01, 0.03, 0.1, 0.3, 1], noise: 0.1}
optimizer:
  - sgd
  - {name: shb, mu_max: [0.5, 0.9, 0.99, 0.999]}
  - {name: shb-dw, floor: 0.1, decay: 0.99}
epsilon: 0.1
select: {mean_of_last: 10}
updates: 10000
seeds: 10
