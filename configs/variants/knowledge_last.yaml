# Hazarika et al., Table 5: the knowledge comes after the turns.
model:
  init_args:
    layout: {knowledge_last: true}
