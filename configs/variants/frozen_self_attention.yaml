# The decoder's self-attention keeps its pre-trained weights.
model:
  init_args:
    variant:
      frozen_self_attention: true
