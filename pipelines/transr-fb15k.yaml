# TransR on FB15K at the settings of the DTransX paper, on one node.
# It starts from the result of transe-fb15k.yaml, so run that first.
data: {name: fb15k}
model: {name: transr, dim: 100, norm: 1}
loss: {name: margin, margin: 1.0}
negatives: {count: 1, corrupt: bernoulli}
optimizer: {name: sgd, lr: 0.001}
training: {epochs: 50, start_from: ../runs/transe-fb15k}
output: ../runs/transr-fb15k
