# ConvE on FB15k-237, which it overfits without the strong penalty. It needs the neural extra.
data: {name: fb15k237}
model: {name: conve, dim: 200, channels: 8, input_dropout: 0.2, hidden_dropout: 0.2}
negatives: {count: 1024}
regularizer: {name: l2, weight: 0.5}
optimizer: {name: adagrad, lr: 0.2, relation_lr: 0.02}
training: {epochs: 16, batch_size: 1024, validate_every: 2}
merge: {warmup_epochs: 4}
output: ../runs/conve-fb15k237
