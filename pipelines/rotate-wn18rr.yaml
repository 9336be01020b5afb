# RotatE with self-adversarial negatives on WN18RR.
data: {name: wn18rr}
model: {name: rotate, dim: 200}
loss: {name: nll, margin: 6}
negatives: {count: 32, temperature: 1}
optimizer: {name: adagrad, lr: 0.3, relation_lr: 1, schedule: linear}
training: {epochs: 25}
output: ../runs/rotate-wn18rr
