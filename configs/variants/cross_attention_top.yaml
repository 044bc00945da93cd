# Hazarika et al., §7.2.3: only the top half of the decoder's layers has cross-attention.
model:
  init_args:
    variant:
      cross_attention_layers: top
