# Hazarika et al., §5.1.1: attend to the history.
bias: {knowledge: 1, history: 5}
