# Deng et al.'s logistic regression for 15 epochs, with the momentum descent shortened to match.
name: deng-logreg-small
benchmark: mnist-logreg
metric: excess_risk
optimizer: [sgd, shb, {name: shb-dw, decay: 0.996}, adam]
epochs: 15
seeds: 3
eval_every: 234
eval_cases: 60000
