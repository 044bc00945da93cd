# Hazarika et al., §7.2.2: of the decoder, only cross-attention and the shared embeddings train.
model:
  init_args:
    variant:
      cross_attention_only: true
