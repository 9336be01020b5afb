# TransH on FB15K at the settings of the DTransX paper, on one node.
data: {name: fb15k}
model: {name: transh, dim: 100, norm: 1}
loss: {name: margin, margin: 1.0}
negatives: {count: 1, corrupt: bernoulli}
optimizer: {name: sgd, lr: 0.001}
training: {epochs: 1000}
output: ../runs/transh-fb15k
