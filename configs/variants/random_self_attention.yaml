# Hazarika et al., §7.2.2: the decoder's self-attention starts from random weights.
model:
  init_args:
    variant:
      random_self_attention: true
