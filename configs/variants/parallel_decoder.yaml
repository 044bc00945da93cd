# Hazarika et al., §7.2.1: self- and cross-attention read the same input.
model:
  init_args:
    variant:
      parallel_decoder: true
