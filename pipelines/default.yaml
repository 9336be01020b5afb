# Nothing but data: the default recipe, which trains until validation stops improving.
data: {name: fb15k237}
output: ../runs/default
