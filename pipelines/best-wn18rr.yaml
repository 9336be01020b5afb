# The best settings found on WN18RR's validation split.
data: {name: wn18rr}
model: {name: rotate, dim: 600}
loss: {name: nll, margin: 6}
negatives: {count: 32, temperature: 2}
optimizer: {name: adagrad, lr: 0.15, relation_lr: 1, schedule: linear}
training: {epochs: 30}
output: ../runs/best-wn18rr
