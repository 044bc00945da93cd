# Hazarika et al., §7.2.3: every other layer, the top one included, has cross-attention.
model:
  init_args:
    variant:
      cross_attention_layers: alternate
