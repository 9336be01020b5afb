# R-GCN on FB15k-237, in minutes on one core. It needs the neural extra.
data: {name: fb15k237}
model: {name: rgcn, dim: 100, layers: 1, blocks: 5, neighbors: 10, dropout: 0.2, batches: 16}
negatives: {count: 512}
regularizer: {name: n3, weight: 0.02}
optimizer: {name: adagrad, lr: 0.1, relation_lr: 0.1}
training: {epochs: 6}
merge: {warmup_epochs: 2}
output: ../runs/rgcn-fb15k237
