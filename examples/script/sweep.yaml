program: train.py
method: grid
metric: {name: val_loss, goal: minimize}
parameters:
  lr: {values: [0.3, 0.1, 0.03]}
  momentum: {value: 0.9}
  width: {values: [32, 128]}
  epochs: {value: 5}
  seed: {values: [0, 1]}
