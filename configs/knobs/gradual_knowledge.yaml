# Hazarika et al., §5.1.1: the knowledge's bias rises by 0.5 a step, up to 5.
bias:
  knowledge: {0: 0, 10: 5}
