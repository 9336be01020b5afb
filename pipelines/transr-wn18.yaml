# TransR on WN18 at the settings of the DTransX paper, on one node.
# It starts from the result of transe-wn18.yaml, so run that first.
data: {name: wn18}
model: {name: transr, dim: 100, norm: 1}
loss: {name: margin, margin: 1.0}
negatives: {count: 1, corrupt: bernoulli}
optimizer: {name: sgd, lr: 0.001}
training: {epochs: 200, start_from: ../runs/transe-wn18}
output: ../runs/transr-wn18
