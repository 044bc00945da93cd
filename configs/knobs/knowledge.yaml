# Hazarika et al., §5.1.1: attend to the knowledge.
bias: {knowledge: 5, history: 1}
