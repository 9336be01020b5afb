# The best settings found on WN18's validation split.
data: {name: wn18}
model: {name: rotate, dim: 200}
loss: {name: nll, margin: 9}
negatives: {count: 32, temperature: 1}
optimizer: {name: adagrad, lr: 0.3, relation_lr: 1, schedule: linear}
training: {epochs: 25}
output: ../runs/best-wn18
