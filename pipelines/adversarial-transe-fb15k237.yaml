# TransE with self-adversarial negatives on FB15k-237.
data: {name: fb15k237}
model: {name: transe, dim: 200, norm: 1, bounded: false}
loss: {name: nll, margin: 9}
negatives: {count: 64, temperature: 1}
optimizer: {name: adagrad, lr: 0.05, relation_lr: 0.2, schedule: linear}
training: {epochs: 12}
output: ../runs/adversarial-transe-fb15k237
